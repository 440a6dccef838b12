# outbox_v2_settle and outbox_v2_finish no longer ask whose the chunk is, or from which claim.
s/ AND owner = worker AND generation = settlement\.generation//
s/ AND owner = worker AND generation = claim_generation//
