----------------------------- MODULE AbstractFs -----------------------------
(* The file system that the protocols must refine. An operation takes effect *)
(* in one step between its call and its return, and no crash undoes a step.  *)
(* One that a crash interrupts has taken effect wholly or not at all.        *)
EXTENDS Operations

VARIABLES
    call,   \* process -> the operation that it has called, or Nil
    world   \* hidden: the tree, and the result of each call that has taken effect

TypeOK == call \in [Procs -> OrNil(Calls)] /\ world \in Worlds

FirstWorld == [tree |-> InitialTree, result |-> [p \in Procs |-> Nil]]

Committed(w, p, op) ==
    [tree |-> TreeAfter(w.tree, op), result |-> [w.result EXCEPT ![p] = ResultOf(w.tree, op)]]

MayReturn(w, p, r) ==
    IF r = "ENOSPC" THEN MayRunOutOfSpace(call[p]) /\ w.result[p] = Nil ELSE w.result[p] = r

Without(results, ps) == [p \in Procs |-> IF p \in ps THEN Nil ELSE results[p]]

Init == call = [p \in Procs |-> Nil] /\ world = FirstWorld

Call(p, op) == call[p] = Nil /\ call' = [call EXCEPT ![p] = op] /\ UNCHANGED world

Commit(p) ==
    /\ call[p] # Nil /\ world.result[p] = Nil
    /\ world' = Committed(world, p, call[p])
    /\ UNCHANGED call

(* The calls of `ps` end without a result: recovery has dealt with them. *)
Forget(ps) == call' = Without(call, ps) /\ world' = [world EXCEPT !.result = Without(@, ps)]

Return(p, r) == call[p] # Nil /\ MayReturn(world, p, r) /\ Forget({p})

Offered(p) == UNION Range(Setup.script[p])

Next ==
    \/ \E p \in Procs : \/ \E op \in Offered(p) : Call(p, op)
                        \/ Commit(p)
                        \/ \E r \in {world.result[p], "ENOSPC"} \ {Nil} : Return(p, r)
    \/ \E ps \in SUBSET Procs : Forget(ps)

Spec == Init /\ [][Next]_<<call, world>>
=============================================================================
