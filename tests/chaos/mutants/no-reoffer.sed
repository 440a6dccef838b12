# outbox_offer offers a run once, and not again when nobody has claimed it.
s/coalesce(head\.offered_at, 0) NOT BETWEEN at_ms - again_ms AND at_ms + again_ms/head.offered_at IS NULL/
