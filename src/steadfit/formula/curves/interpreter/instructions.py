"""The interpreter's instruction set, and the sizes of its registers."""

from enum import IntEnum

from steadfit.core.compute.simd import STRIP_VECTORS, VECTOR_BYTES

VECTOR = VECTOR_BYTES // 8
STRIP = VECTOR * STRIP_VECTORS
BLOCK = 128  # Rows at a time: the registers of a typical formula then fit the first-level cache.
REGISTER = BLOCK + VECTOR  # The padding keeps registers out of each other's cache sets.
#: An instruction's words: its operation, its target and three operands.
WORDS = 5

# A constant's operand holds its bits. A name in two parts is a fused pair: "sub_mul" is (a − b)·c.
# "chain" is a product that gives 0 if not finite. "call" runs the C function at the address c.
Op = IntEnum(
    "Op",
    "constant parameter column copy add sub mul div neg chain "
    "mul_mul sub_mul mul_add mul_chain exp log pow "
    "abs sign min max lt le where sin cos sqrt faddeeva_re faddeeva_im call",
)
#: Most formulas need no later operation than this.
LAST_COMMON = Op["pow"]
