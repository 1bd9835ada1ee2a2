"""The most that one request may hold. Each is well above what agents send."""

BODY_BYTES = 16 * 2**20
# For a body that may hold pictures. Its messages still have at most `BODY_BYTES` of text.
PICTURE_BODY_BYTES = 4 * BODY_BYTES
# Its brackets and commas, which bound the number of objects that reading it makes.
BODY_MARKS = 1_500_000
HEADER_SECONDS, BODY_SECONDS = 10, 60
NESTING = 100
MESSAGES = 10_000
TOOLS = 1_024
# Of the tools' schemas and descriptions, and the answer's schema or grammar, together.
SCHEMA_CHARACTERS = 2**20
# The characters that a schema may demand of one string, and the rules and groups of a GBNF grammar.
LEAST_LENGTH, GRAMMAR_RULES = 16_384, 20_000
CHOICES = 128
# Prompts or inputs; and prompts times choices.
BATCH = 2_048
STOPS, STOP_CHARACTERS = 256, 1_024
STOP_TOKENS = BAD_WORDS = 1_024
# Of a bad word, or of one of DRY's sequence breakers.
WORD_CHARACTERS = 128
DRY_BREAKERS, DRY_ALLOWED_LENGTH = 64, 100
# The characters to tokenise, or the tokens to turn back, in one request.
TOKENIZED = 2**20

PICTURES = 200
PICTURE_BYTES = 32 * 2**20
# Of one picture, and of all together.
PICTURE_PIXELS, PIXELS = 80 * 10**6, 800 * 10**6
# The longer side over the shorter.
PICTURE_ASPECT = 200
FETCH_SECONDS = 20

TEMPLATE_SECONDS = 5
TEMPLATE_CHARACTERS = 4 * BODY_BYTES
