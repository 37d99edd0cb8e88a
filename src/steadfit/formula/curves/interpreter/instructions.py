"""The interpreter's instruction set, and the sizes of its registers."""

from enum import IntEnum

from steadfit.core.compute.simd import STRIP_VECTORS, VECTOR_BYTES

VECTOR = VECTOR_BYTES // 8
STRIP = VECTOR * STRIP_VECTORS
BLOCK = 128  # Rows at a time: the registers of a typical formula then fit the first-level cache.
REGISTER = BLOCK + VECTOR  # The padding keeps registers out of each other's cache sets.
#: An instruction's words: its operation, its target and three operands.
WORDS = 5

# A constant's operand holds its bits. A name in two parts stands for the first operation on two
# operands, and then the second with the third. "call" runs the C function whose address is that.
Op = IntEnum(
    "Op",
    "constant parameter column copy add sub mul div neg chain "
    "mul_mul sub_mul mul_add mul_chain exp log pow "
    "abs sign min max lt le where sin cos sqrt faddeeva_re faddeeva_im "
    "expm1 log1p tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc "
    "lambertw call",
)
#: Most formulas have no later operation than the first, and most rate equations than the second.
LAST_COMMON, LAST_ELEMENTARY = Op["pow"], Op["sqrt"]
