"""A builder of LLVM IR. Values are scalars or vectors of `width` lanes, of a type that a one-letter code gives."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator

REGISTER_TYPES = {"d": "double", "f": "float", "i": "i64", "b": "i1"}
WIDTH = 8
"""Two of AVX2's vectors, which hides much of each instruction's latency. LLVM splits them for any processor."""

_CASTS = {
    **{"fd": "fpext", "df": "fptrunc", "bi": "zext"},
    **{"id": "sitofp", "if": "sitofp", "bd": "uitofp", "bf": "uitofp"},
}


class Function:
    """The body of one function. `needs` collects the declarations that the whole module needs, by name."""

    def __init__(self, needs: dict[str, str], width: int = 1) -> None:
        self.needs, self.width = needs, width
        self.lines: list[str] = []

    def type(self, code: str) -> str:
        return self.lanes(REGISTER_TYPES[code])

    def lanes(self, scalar: str) -> str:
        return scalar if self.width == 1 else f"<{self.width} x {scalar}>"

    @contextlib.contextmanager
    def at_width(self, width: int) -> Iterator[None]:
        before, self.width = self.width, width
        yield
        self.width = before

    def emit(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def number(self, value: float, code: str = "d") -> str:
        text = f"0x{struct.pack('>d', value).hex()}" if code in "df" else str(int(value))
        return text if self.width == 1 else f"splat ({REGISTER_TYPES[code]} {text})"

    def op(self, instruction: str, code: str, *operands: str | float) -> str:
        return self.emit(f"{instruction} {self.type(code)} {', '.join(self._values(code, operands))}")

    def _values(self, code: str, operands: tuple[str | float, ...]) -> list[str]:
        return [x if isinstance(x, str) else self.number(x, code) for x in operands]

    def select(self, code: str, condition: str, *choices: str | float) -> str:
        a, b = self._values(code, choices)
        return self.emit(f"select {self.type('b')} {condition}, {self.type(code)} {a}, {self.type(code)} {b}")

    def call(self, name: str, code: str, *operands: str | float) -> str:
        kind = self.type(code)
        self.needs.setdefault(name, f"declare {kind} @{name}({', '.join([kind] * len(operands))})")
        return self.emit(f"call {kind} @{name}({', '.join(f'{kind} {x}' for x in self._values(code, operands))})")

    def intrinsic(self, name: str, code: str, *operands: str | float) -> str:
        suffix = ("" if self.width == 1 else f"v{self.width}") + ("f64" if code == "d" else "f32")
        return self.call(f"llvm.{name}.{suffix}", code, *operands)

    def cast(self, x: str, have: str, want: str) -> str:
        if have == want:
            return x
        if want == "b":
            return self.op("fcmp une" if have in "df" else "icmp ne", have, x, 0)
        return self.emit(f"{_CASTS[have + want]} {self.type(have)} {x} to {self.type(want)}")

    def bits(self, x: str, have: str, want: str) -> str:
        return self.emit(f"bitcast {self.type(have)} {x} to {self.type(want)}")

    def shuffle(self, x: str, code: str, lanes: list[int]) -> str:
        """A vector of these lanes of `x`, or the one lane as a scalar."""
        if len(lanes) == 1:
            return self.emit(f"extractelement {self.type(code)} {x}, i32 {lanes[0]}")
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.emit(f"shufflevector {self.type(code)} {x}, {self.type(code)} poison, {mask}")

    def splat(self, x: str, code: str) -> str:
        if self.width == 1:
            return x
        first = self.emit(f"insertelement {self.type(code)} poison, {REGISTER_TYPES[code]} {x}, i32 0")
        return self.shuffle(first, code, [0] * self.width)

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} nounwind {{", *self.lines, "}"])
