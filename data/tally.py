"""Count and list the rows that were left out, and stop a run that has too many."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from voxtrain.data.corpus import Corpus
from voxtrain.data.errors import UserError, printable
from voxtrain.data.rows import Skip

FAIR_SAMPLE = 1000  # rows; a share is never judged on fewer, unless the corpus is smaller


class Tally:
    """Each row counts once, however many epochs meet it."""

    def __init__(self, corpora: Sequence[Corpus], limit: float, path: Path | None = None) -> None:
        """`limit` is the share of a corpus that may be unusable. Rows are listed in `path`, if there is one."""
        self.corpora, self.limit, self.path = corpora, limit, path
        self.examined = [0] * len(corpora)
        self.skips: dict[tuple[int, str], Skip] = {}
        self.counts = Counter[tuple[int, bool]]()  # by corpus, and by whether they are faults
        self.listed: set[str] = set()
        if path and path.exists():
            self.listed = set(path.read_text(encoding="utf-8", errors="replace").split("\n"))

    @property
    def faults(self) -> int:
        return sum(count for (_, fault), count in self.counts.items() if fault)

    def add(self, skips: Iterable[Skip], examined: Sequence[int]) -> None:
        """Raises UserError when a corpus is past the limit, or when nothing at all can be used."""
        self.examined = [before + more for before, more in zip(self.examined, examined, strict=True)]
        fresh = {key: skip for skip in skips if (key := (skip.corpus, skip.where)) not in self.skips}
        self.counts.update((skip.corpus, skip.fault) for skip in fresh.values())
        if not fresh:
            return
        self.skips.update(fresh)
        if self.path:
            lines = [json.dumps(self.describe(skip)) for skip in fresh.values()]
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(line + "\n" for line in lines if line not in self.listed)
        for index, corpus in enumerate(self.corpora):
            own, faults = (skip for skip in self.skips.values() if skip.corpus == index), self.counts[index, True]
            among = min(corpus.survey.rows, max(self.examined[index], FAIR_SAMPLE))
            if faults + self.counts[index, False] >= corpus.survey.rows:
                raise UserError(f"No row of {corpus.name} can be used.\n{self._reasons(list(own))}")
            if faults > self.limit * among:
                raise UserError(
                    f"{faults} of {among} rows of {corpus.name} are unusable, which is over {self.limit:.0%}.\n"
                    f"{self._reasons([skip for skip in own if skip.fault])}\n"
                    "Mend them, or allow more with --max_unusable_share."
                )

    def describe(self, skip: Skip) -> dict[str, object]:
        data = self.corpora[skip.corpus].name
        return {"id": skip.id, "reason": skip.reason, "fault": skip.fault, "data": data, "where": skip.where}

    def summary(self) -> str:
        names = ", ".join(self.corpora[index].name for index in sorted({corpus for corpus, _ in self.skips}))
        counts = f"{self.faults} unusable, {len(self.skips) - self.faults} removed by a length filter"
        return f"Rows left out of {names}: {counts}.\n{self._reasons(list(self.skips.values()))}"

    def _reasons(self, skips: list[Skip]) -> str:
        kinds = Counter(skip.reason.partition(":")[0] for skip in skips)
        examples = {skip.reason.partition(":")[0]: skip for skip in reversed(skips)}
        lines = [
            f"  {count} × like {examples[kind].where}: {examples[kind].reason}" for kind, count in kinds.most_common(6)
        ]
        return "\n".join(
            [printable(line) for line in lines] + ([f"All are listed in {self.path}."] if self.path else [])
        )
