# outbox_offer offers a run once, and not again when nobody has claimed it.
s/abs(at_ms - offered_at) > again_ms/false/
