-- Generated from `records/`, whose test prints this file when it is out of date.
local STORAGE_FORMAT = '3'
local ITEM_FORMAT, ITEM_BYTES = '<ddddddddd', 72
local STOCKED, REMAINING, SOLD, HELD, LIMIT, OPENS_MS, CLOSES_MS, RESET_COUNT, CREATION_DIGEST =
  1, 2, 3, 4, 5, 6, 7, 8, 9
-- An idempotency entry starts with hold_seconds, entry_ms, entry_seq, position, reset_count.
local ENTRY_FORMAT, ENTRY_BYTES, LINE_BYTES, TAG_BYTES = '>I4I6I4I2I3', 26, 10, 5
local EVENT_START, EVENT_END = 5, 16
local KIND_OFFSET, LINE_COUNT_OFFSET, TAGS_OFFSET = 20, 21, 27
local REMAINING_FORMAT, CART_KIND, KEY_VOIDED_KIND = 'I5', 99, 86
local MIN_LIFETIME_MS, MAX_KEY_USES = 60000, 1000

