# outbox_v2_claim counts every handler's running jobs against the `concurrency` of one. Nothing is
# lost, but that handler stands still for as long as a neighbour hangs.
s/WHERE state = 'running' AND subscription_id = request\.subscription/WHERE state = 'running'/
