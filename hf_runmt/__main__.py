from hf_runmt.cli import main

raise SystemExit(main())
