"""Which approach suits the data: each has a short run of its own, and the best goes on.

A trial is counted in steps and its weights are thrown away. So it comes out the same every time,
and a run that is stopped during its trial only has to begin again.
"""

from collections.abc import Callable, Mapping
from functools import partial

from ..text import metrics
from ..training.checkpoint import Checkpoint
from ..training.loop import Loop
from ..training.measure import ENOUGH_TO_RANK, Measure, clearly_higher
from ..training.optimizer import Optimizer
from ..training.progress import Reporter
from ..training.store import MemoryStore
from ..training.trainer import Trainer
from ..workers import Workers
from .defaults.sizes import SHORT_RUN
from .folder import RunFolder
from .objectives import choose_objective
from .plan import Plan, Planner
from .trained import Trained
from .validation import greedy_outputs, sampled_references
from .weights import first_model

_SECONDS = 5.0  # for each approach, at the nominal speed
_SHARES = 0.04, 0.1  # the least and the most of the run that this is
_SHORTEST, _LONGEST = 2.5, 30.0  # seconds. In less, a trial would show only which starts sooner
_SHORTEST_RUN = 4.0  # seconds, that repay a trial
_A_STEP = 0.02  # seconds, roughly
_HELD_OUT = 150  # sources that a trial wants, and takes if they are at most a fifth of all
# A lead of less than this share of the error says little about a long run. Made-up stems slow the
# start most, and pay late.
_MARGIN, _MARGIN_OF_STEMS = 0.1, 0.25


def best_plan(
    planner: Planner,
    threads: int,
    optimizer: Optimizer | None,
    reporter: Reporter,
    before_trial: Callable[[], None],
) -> Plan:
    """Where there is too little data or time to tell, the first approach stands."""
    name = next(iter(planner.approaches))
    plan = planner.plan(name)
    if len(planner.approaches) == 1:
        return plan
    seconds = _trial_seconds(plan, planner.given)
    trials = planner.trials(seconds, _HELD_OUT) if seconds else {}
    references = _common_references(trials)
    if len(trials) < 2 or len(references) < ENOUGH_TO_RANK:
        lacking = "data" if trials else "time"
        reporter.say(f"Chose {name}, as there is too little {lacking} to try other models")
        return plan
    before_trial()
    reporter.say(f"Trying {len(trials)} models, on {len(references):,} validation sources")
    scores: dict[str, Measure] = {}
    for each, trial in trials.items():
        compared = _tried(trial, references, threads, optimizer)
        scores[each] = compared.chrf
        right = compared.accuracy.value()
        result = f"chrF {scores[each].value():.1f}, {right:.1f}% exactly right"
        reporter.say(f"  {each}, {trial.settings.train.steps:,} steps: {result}")
    winner, reason = _winner(scores, trials)
    reporter.say(f"Chose {winner}, {reason}")
    return plan if winner == name else planner.plan(winner)


def _trial_seconds(plan: Plan, given: Mapping[str, float]) -> float:
    whole = 60 * (plan.settings.train.minutes or SHORT_RUN)
    if "steps" in given:
        whole = given["steps"] * _A_STEP
    if whole < _SHORTEST_RUN:
        return 0.0
    least, most = _SHARES
    return min(max(_SECONDS, least * whole), max(most * whole, _SHORTEST), _LONGEST)


def _common_references(trials: Mapping[str, Plan]) -> dict[str, list[str]]:
    """The validation pairs that no approach leaves out. There are none if training has them too."""
    corpora = [plan.corpus for plan in trials.values()]
    if not corpora or not all(corpus.holds_out for corpus in corpora):
        return {}
    common = set.intersection(*(set(corpus.valid_pairs) for corpus in corpora))
    pairs = [pair for pair in corpora[0].valid_pairs if pair in common]
    return sampled_references(pairs, 8192 / corpora[0].valid.tokens)


def _tried(
    plan: Plan, references: dict[str, list[str]], threads: int, optimizer: Optimizer | None
) -> metrics.Comparison:
    """Train on the CPU, where a small model is as quick, and compare the outputs as text."""
    model, corpus, config = first_model(plan, "cpu"), plan.corpus, plan.settings.train
    objective = choose_objective(model, plan.settings, corpus, lambda *texts: 0.0)
    stream = partial(corpus.train.stream, config.batch_tokens * config.accumulate, config.seed)
    with Workers(threads) as workers:
        trainer = Trainer(model, config, workers, objective, optimizer)
        checkpoint = Checkpoint(MemoryStore(), trainer.optimizer)
        Loop(trainer, stream, None, checkpoint, Reporter(quiet=True)).run()
        run = Trained(model, corpus.codec, plan.settings, RunFolder(""), usage=plan.usage)
        outputs = greedy_outputs(run, list(references), workers)
    return metrics.Comparison(outputs, references.values())


def _winner(scores: dict[str, Measure], trials: Mapping[str, Plan]) -> tuple[str, str]:
    """The name, and the reason. A tie goes to the one that comes first."""
    errors = {name: 100 - score.value() for name, score in scores.items()}
    best = min(errors, key=errors.__getitem__)

    def loses(name: str) -> bool:
        margin = _MARGIN_OF_STEMS if trials[name].settings.train.stems else _MARGIN
        behind = errors[best] < (1 - margin) * errors[name]
        return behind and clearly_higher(scores[best], scores[name])

    winner = next(name for name in scores if not loses(name))
    return winner, "as it did best" if winner == best else "as no other was clearly better"
