"""The results, as Markdown."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from cases import TOLERANCES, Case, Timing

OTHER_PEERS = ("TF32", "clblast", "tinygrad")  # which have columns of their own


@dataclass
class Result:
    case: Case
    weft: Timing | None = None
    device: str = ""
    kernels: list[dict[str, Any]] = field(default_factory=list)
    tuned: int = 0
    default_us: float | None = None
    peers: dict[str, Timing] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def best_peer(self) -> str | None:
        names = [name for name in self.peers if name not in OTHER_PEERS]
        return min(names, key=lambda name: self.peers[name].us, default=None)

    def speed_over(self, peer: str | None) -> float | None:
        return self.peers[peer].us / self.weft.us if self.weft and peer and peer in self.peers else None

    def all_faults(self) -> list[str]:
        timings = {"Weft": self.weft} if self.weft else {}
        limit = TOLERANCES[self.case.precision]
        if not self.case.is_exported:
            timings |= self.peers
        elif self.case.precision == "f16":  # Random weights magnify rounding, on both sides.
            limit = max([limit, *(peer.error for peer in self.peers.values())])
        wrong = [f"{name} is off by {t.error:.1e}, more than {limit}" for name, t in timings.items() if t.error > limit]
        return self.faults + wrong


def markdown(rows: list[list[str]]) -> str:
    widths = [max(len(row[i]) for row in rows) for i in range(len(rows[0]))]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join("| " + " | ".join(map(str.ljust, row, widths)) + " |\n" for row in rows)


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def roof_microseconds(kernel: dict[str, Any], precision: str, ceilings: dict[str, float]) -> tuple[float, str]:
    return max((kernel["flops"] / ceilings[precision], "arithmetic"), (kernel["bytes"] / ceilings["bytes"], "memory"))


def row_table(name: str, results: list[Result], ceilings: dict[str, float]) -> str:
    others = [peer for peer in OTHER_PEERS if any(peer in result.peers for result in results)]
    rows = [
        [
            name,
            "Weft, us",
            "tuned",
            "error",
            "untuned, us",
            "of roofline",
            "best peer",
            "us",
            "error",
            "our speed",
            *others,
        ]
    ]
    for result in results:
        weft, best = result.weft, result.best_peer()
        share = None
        if weft and ceilings:
            roof = sum(roof_microseconds(kernel, result.case.precision, ceilings)[0] for kernel in result.kernels)
            share = roof / sum(kernel["us"] for kernel in result.kernels)
        rows.append(
            [result.case.title]
            + ([f"{weft.us:.0f}", str(result.tuned), f"{weft.error:.1e}"] if weft else ["-"] * 3)
            + [number(result.default_us, ".0f"), number(share, ".0%")]
            + ([best, f"{result.peers[best].us:.0f}", f"{result.peers[best].error:.1e}"] if best else ["-"] * 3)
            + [number(result.speed_over(peer), ".2f") for peer in (best, *others)]
        )
    speeds = [speed for result in results if (speed := result.speed_over(result.best_peer()))]
    if len(speeds) < 2:
        return markdown(rows)
    mean = statistics.geometric_mean(speeds)
    return markdown(rows) + f"\nGeometric mean of {len(speeds)}: {mean:.2f}. Lowest: {min(speeds):.2f}.\n"


def kernel_table(result: Result, ceilings: dict[str, float], count: int) -> str:
    """The `count` kernels that lose the most time against their rooflines, in launch order."""
    roofs = [roof_microseconds(kernel, result.case.precision, ceilings) for kernel in result.kernels]
    worst = sorted(range(len(roofs)), key=lambda i: roofs[i][0] - result.kernels[i]["us"])
    rows = [[result.case.title, "us", "roofline, us", "reached", "bound by"]]
    for i in sorted(worst[: count or None]):
        kernel, (roof, bound) = result.kernels[i], roofs[i]
        rows.append([kernel["name"], f"{kernel['us']:.1f}", f"{roof:.1f}", f"{roof / kernel['us']:.0%}", bound])
    return markdown(rows)
