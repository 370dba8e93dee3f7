"""What `optimize` did."""

import dataclasses


@dataclasses.dataclass(repr=False)
class Report:
    """By a module's name, the op that it now runs on, or why it was left. The model itself is named ""."""

    changed: dict[str, str] = dataclasses.field(default_factory=dict)
    left: dict[str, str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        lines = []
        for verb, modules in (("Changed", self.changed), ("Left", self.left)):
            groups: dict[str, list[str]] = {}
            for name, what in modules.items():
                groups.setdefault(what, []).append(name or "the model")
            for what, names in groups.items():
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                lines.append(f"{verb} {names[0]}{more}: {what}")
        return "\n".join(lines) or "No module is of a kind that Fuseline runs"
