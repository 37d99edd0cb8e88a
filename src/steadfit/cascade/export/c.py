"""A compact model as one C99 file, which needs only the standard library."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from steadfit.cascade.export.program import require_exportable, write_model
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.nodes.forest import Forest

_FUNCTIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "equal": "{} == {}",
    "minimum": "fmin({}, {})",
    "maximum": "fmax({}, {})",
    "floor": "floor({})",
    "rint": "rint({})",
    "cos": "cos({})",
    "exp": "exp({})",
    "single": "(float){}",
    "filled": "isnan({0}) ? 0 : {0}",
}
_SIGNATURE = "void steadfit_predict(const double *numbers, const char *const *labels, double *out)"
_TREES = """\
struct node { float value; int feature, left, right, empty_left; };

/* A node's children are given as steps forward. A leaf has none, and its value is its answer. */
static double forest(const struct node *nodes, const int *roots, int n_trees, const double *x)
{
    double total = 0;
    for (int tree = 0; tree < n_trees; tree++) {
        const struct node *at = nodes + roots[tree];
        while (at->left) {
            double cell = x[at->feature];
            at += (isnan(cell) ? at->empty_left : cell <= at->value) ? at->left : at->right;
        }
        total += at->value;
    }
    return total;
}
"""
_LABELS = """\
struct label { const char *text; int code; };

static int by_text(const void *text, const void *label)
{
    return strcmp((const char *)text, ((const struct label *)label)->text);
}

static int code(const char *text, const struct label *known, size_t count, int unseen)
{
    const void *found = bsearch(text ? text : "", known, count, sizeof *known, by_text);
    return found ? ((const struct label *)found)->code : unseen;
}
"""


def c_source(model: CascadeModel) -> str:
    """Return a compact model as the text of a C file, whose first comment tells how to call it."""
    fit, summary = require_exportable(model), model.summary()
    outputs = [f"p({name})" for name in summary.get("classes", ())] or [summary["target"]]
    writer = _CWriter()
    results = [f"out[{k}] = {name};" for k, name in enumerate(write_model(fit, writer))]
    manual = [
        "A compact model, exported by Steadfit.",
        "",
        f"{_SIGNATURE};",
        "",
        *writer.numbers,
        *writer.labels,
        *(f"out[{k}]: {_quoted(name)}" for k, name in enumerate(outputs)),
        "",
        "An empty cell is NAN or NULL. Labels are UTF-8, spelt exactly as in training.",
        "Do not compile with -ffast-math, under which NAN is not recognised.",
    ]
    steps = ["(void)numbers, (void)labels;", *writer.steps, *results]
    parts = [
        "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in manual) + " */",
        "#include <math.h>\n#include <stdlib.h>\n#include <string.h>\n",
        _TREES,
        *([_LABELS] if writer.labels else []),
        *writer.tables,
        f"{_SIGNATURE}\n{{\n" + textwrap.indent("\n".join(steps), "    ") + "\n}\n",
    ]
    return "\n".join(parts)


def _quoted(text: str) -> str:
    """Return a C string literal, which can also stand in a comment without ending it."""
    plain = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\?*' else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(plain)}"'


class _CWriter:
    """Collects the inputs, tables and statements of a C function, as a `ProgramWriter`."""

    def __init__(self) -> None:
        self.numbers: list[str] = []
        self.labels: list[str] = []
        self.tables: list[str] = []
        self.steps: list[str] = []

    def number(self, column: str, meaning: str) -> str:
        name = f"numbers[{len(self.numbers)}]"
        self.numbers.append(f"{name}: {_quoted(column)}, {_quoted(meaning)[1:-1]}")
        return name

    def code(self, column: str, codes: dict[str, int], unseen: int) -> str:
        name = f"labels[{len(self.labels)}]"
        self.labels.append(f"{name}: {_quoted(column)}")
        known = (f"{{{_quoted(text)}, {codes[text]}}}" for text in sorted(codes, key=str.encode))
        table = self._table("struct label", known)
        return self._step(f"code({name}, {table}, {len(codes)}, {unseen})", "int")

    def look_up(self, table: np.ndarray, code: str) -> str:
        name = self._table("float", (f"{value:.9g}" for value in table.astype(np.float32)))
        return self._step(f"{name}[{code}]")

    def apply(self, function: str, *arguments: str | float) -> str:
        given = (a if isinstance(a, str) else repr(a) for a in arguments)
        return self._step(_FUNCTIONS[function].format(*given))

    def forest(self, forest: Forest, features: Sequence[str]) -> str:
        columns = forest.value, forest.feature, *forest.children.T, forest.missing_left.astype(int)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        nodes = self._table("struct node", ("{{{:.9g},{},{},{},{}}}".format(*row) for row in rows))
        roots = self._table("int", map(str, forest.roots))
        x = f"(const double[]){{{', '.join(features)}}}"
        return self._step(f"forest({nodes}, {roots}, {forest.n_trees}, {x})")

    def _step(self, expression: str, kind: str = "double") -> str:
        name = f"t{len(self.steps)}"
        self.steps.append(f"const {kind} {name} = {expression};")
        return name

    def _table(self, kind: str, items: Iterable[str]) -> str:
        name, cells = f"table{len(self.tables)}", list(items)
        lines = (", ".join(cells[k : k + 4]) for k in range(0, len(cells), 4))
        body = ",\n    ".join(lines)
        self.tables.append(f"static const {kind} {name}[] = {{\n    {body}\n}};\n")
        return name
