"""Put the finished model on the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from voxtrain.data.errors import UserError
from voxtrain.model_folder import CONFIG, WEIGHTS, read_config
from voxtrain.processes import say
from voxtrain.settings import Settings

# What a public copy holds in place of the training speakers' ids and voiceprints. None: the file is left out.
IMPERSONAL = {"speakers.json": b"[]", "classifier.json": None, "classifier.safetensors": None}
# Nothing else in the folder is uploaded. An earlier model's go, where this one has none of the name.
MODEL_FILES = {CONFIG, WEIGHTS, "README.md", "tokenizer.json", "preprocessor_config.json", *IMPERSONAL}
MODEL_FILES |= {"tokenizer_config.json", "vocab.json", "added_tokens.json", "special_tokens_map.json"}


class Publisher:
    """Used by the main process alone."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.api = settings, HfApi()
        self.private = True
        self.repo = settings.hub_model_id or Path(str(settings.output_dir)).absolute().name

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # the client's errors share no base class
            raise UserError(
                f"Cannot push to {self.repo} on the Hub: {error}\nCheck `hf auth login` and --hub_model_id, then run "
                "the same command again. A finished run is not trained again."
            ) from None

    def check(self) -> None:
        """Make the repository before training, so that a missing token does not show only at the end."""
        if not self.settings.push_to_hub:
            return
        with self._explained():
            self.repo = self.api.create_repo(self.repo, private=self.settings.hub_private_repo, exist_ok=True).repo_id
            info = self.api.model_info(self.repo)
        self.private = bool(info.private)
        if self.settings.hub_private_repo and not info.private:
            raise UserError(
                f"{self.repo} exists and is public. To publish there, add --hub_private_repo false. "
                "Otherwise choose another --hub_model_id."
            )
        if not self.settings.hub_model_id and any(file.rfilename == "config.json" for file in info.siblings or []):
            raise UserError(f"{self.repo} already holds a model. To replace it, give --hub_model_id {self.repo}.")

    def push(self, folder: Path) -> None:
        if not self.settings.push_to_hub:
            return
        run, private = read_config(folder)["run"], self.settings.hub_private_repo
        names = [name for name in sorted(MODEL_FILES) if (folder / name).exists()]
        files = {name: folder / name if private else IMPERSONAL.get(name, folder / name) for name in names}
        with self._explained():
            additions = [CommitOperationAdd(name, content) for name, content in files.items() if content]
            there = {file.rfilename for file in self.api.model_info(self.repo).siblings or []}
            stale = [CommitOperationDelete(name) for name in sorted(there & MODEL_FILES) if not files.get(name)]
            self.api.create_commit(
                self.repo, [*additions, *stale], commit_message=f"Upload the model of step {run['step']}"
            )
        say(f"Pushed the model to {self.repo} on the Hub, which is {'private' if self.private else 'public'}.")
