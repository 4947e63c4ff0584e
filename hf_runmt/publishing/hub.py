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

from hf_runmt.files import read_json, write_directions, write_json
from hf_runmt.model.errors import UserError
from hf_runmt.publishing.cards import CARD, HERE, Training, model_card
from hf_runmt.translator import SeparateModels, Translator


@contextlib.contextmanager
def staged(folder: Path, repo: str) -> Iterator[Path]:
    """A temporary folder with what would be published.

    The model is loaded and saved afresh, so nothing else that lies in `folder` can get in.
    """
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise UserError(f"{repo!r} is not a name for the Hub. Write it as USER/REPO.") from None
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    translator = Translator.from_pretrained(folder, "cpu")
    with tempfile.TemporaryDirectory() as name:
        stage, parts = Path(name), {"": translator}
        if isinstance(translator, SeparateModels):
            parts = {"-".join(direction): each for direction, each in translator.translators.items()}
            write_directions(stage, translator.directions)
        for subfolder, part in parts.items():
            part.backbone.model.save_pretrained(stage / subfolder)
            save_tokenizer(part.backbone.tokenizer, stage / subfolder)
            _without_paths(stage / subfolder / "config.json")
        card = (
            ModelCard.load(folder / CARD) if (folder / CARD).exists() else model_card(translator, Training())
        )
        card.text = card.text.replace(HERE, f"name = {json.dumps(repo)}")
        card.save(stage / CARD)
        yield stage


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer.save_pretrained(folder)
    _without_paths(folder / "tokenizer_config.json")


def _without_paths(path: Path) -> None:
    """Transformers notes where some files were loaded from. It finds them again by name."""
    values = read_json(path)
    local = {
        key
        for key, value in values.items()
        if key.endswith(("name_or_path", "_file", "_spm")) and isinstance(value, str)
    }
    write_json(path, {key: value for key, value in values.items() if key not in local})


def listing(stage: Path) -> dict[str, int]:
    """The size of each file."""
    return {
        path.relative_to(stage).as_posix(): path.stat().st_size
        for path in sorted(stage.rglob("*"))
        if path.is_file()
    }


def upload(
    stage: Path,
    repo: str,
    private: bool = True,
    token: str | None = None,
    message: str | None = None,
    revision: str | None = None,
) -> Any:
    """One commit. `private` applies to a new repository, and one that exists stays as it is."""
    if not (token or huggingface_hub.get_token()):
        raise UserError("Publishing needs a token with write access. Run: hf auth login")
    api = HfApi(token=token)
    try:
        repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
        return api.upload_folder(repo_id=repo, folder_path=stage, commit_message=message, revision=revision)
    except HfHubHTTPError as error:
        status = error.response.status_code
        remedy = (
            "Check that your token can write there: hf auth login"
            if status in (401, 403)
            else "Try again later."
        )
        raise UserError(
            f"The Hub refused {repo} ({status}: {error.server_message or 'no reason given'}). {remedy}"
        ) from None
    except Exception as error:  # The classes of network errors differ between versions of huggingface_hub.
        raise UserError(
            f"Could not upload to {api.endpoint}: {error}. Check the network, and try again."
        ) from None
