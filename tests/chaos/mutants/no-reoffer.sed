# outbox_v2_offer offers a chunk once, and not again when nobody has claimed it.
s/abs(at_ms - offered_at) > again_ms/false/
