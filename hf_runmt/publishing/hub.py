"""Sends a model, its tokenizer, its code and its card to the Hub, and nothing else."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from hf_runmt.files import read_json, write_json
from hf_runmt.formats import CARD, write_directions
from hf_runmt.model.errors import UserError
from hf_runmt.publishing.cards import HERE
from hf_runmt.translator import Translator


@contextlib.contextmanager
def staged(translator: Translator, card: ModelCard, repo: str) -> Iterator[Path]:
    """A temporary folder with what would be published. It is saved afresh, so nothing else can get in."""
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise UserError(f"{repo!r} is not a name for the Hub. Write it as USER/REPO.") from None
    with tempfile.TemporaryDirectory() as name:
        stage, separate = Path(name), len(translator.backbones) > 1
        for backbone in translator.backbones:
            folder = stage / "-".join(backbone.directions[0] if separate else ())
            backbone.model.save_pretrained(folder)
            save_tokenizer(backbone.tokenizer, folder)
            _without_paths(folder / "config.json")
        if separate:
            write_directions(stage, translator.directions)
        card.text = card.text.replace(HERE, f"name = {json.dumps(repo)}")
        card.save(stage / CARD)
        yield stage


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer.save_pretrained(folder)
    _without_paths(folder / "tokenizer_config.json")


def _without_paths(path: Path) -> None:
    """Remove the local paths that Transformers notes in a configuration. It finds the files by name."""
    values = read_json(path)
    local = [key for key in values if key.endswith(("name_or_path", "_file", "_spm"))]
    write_json(path, {k: value for k, value in values.items() if not (k in local and isinstance(value, str))})


def listing(stage: Path) -> dict[str, int]:
    """The size of each file."""
    files = filter(Path.is_file, sorted(stage.rglob("*")))
    return {path.relative_to(stage).as_posix(): path.stat().st_size for path in files}


def upload(
    stage: Path,
    repo: str,
    private: bool = True,
    token: str | None = None,
    message: str | None = None,
    revision: str | None = None,
) -> Any:
    """Send `stage` as one commit. `private` applies only to a new repository."""
    if not (token or huggingface_hub.get_token()):
        raise UserError("Publishing needs a token with write access. Run: hf auth login")
    api = HfApi(token=token)
    try:
        repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
        return api.upload_folder(repo_id=repo, folder_path=stage, commit_message=message, revision=revision)
    except HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Check that your token can write there: hf auth login" if status in (401, 403) else ""
        reason = f"{status}: {error.server_message or 'no reason given'}"
        raise UserError(f"The Hub refused {repo} ({reason}). {remedy or 'Try again later.'}") from None
    except Exception as error:  # The classes of network errors differ between versions of huggingface_hub.
        raise UserError(f"Could not upload to {api.endpoint}: {error}. Check the network.") from None
