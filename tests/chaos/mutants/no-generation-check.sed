# outbox_settle and outbox_finish no longer ask whose the run is, or from which hand-out.
s/ AND owner = worker AND generation = settlement\.generation//
s/ AND owner = worker AND generation = hand_out//
