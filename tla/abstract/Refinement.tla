----------------------------- MODULE Refinement -----------------------------
(* Decides whether calls and returns are those of some behaviour of          *)
(* AbstractFs.                                                               *)
(*                                                                           *)
(* The moment at which an operation takes effect can depend on a power       *)
(* failure yet to come, and a mapping that guessed it wrongly would blame a  *)
(* correct protocol. So `worlds` holds every hidden state that AbstractFs    *)
(* could be in after the events so far. Refinement fails when none is left.  *)
(* No protocol step reads `worlds`.                                          *)
EXTENDS Operations

VARIABLES call, worlds

history == <<call, worlds>>

HistoryTypeOK == call \in [Procs -> OrNil(Calls)] /\ worlds \subseteq Worlds

Abstract(w) == INSTANCE AbstractFs WITH world <- w

(* `ws` and all that Commit steps can reach from it. *)
RECURSIVE Closure(_, _)
Closure(ws, calls) ==
    LET Open(w) == {p \in Procs : calls[p] # Nil /\ w.result[p] = Nil}
        more == ws \cup UNION {{Abstract(w)!Committed(w, p, calls[p]) : p \in Open(w)} : w \in ws}
    IN IF more = ws THEN ws ELSE Closure(more, calls)

HistoryInit == call = [p \in Procs |-> Nil] /\ worlds = {Abstract(Nil)!FirstWorld}

SeeCall(p, op) ==
    /\ call' = [call EXCEPT ![p] = op]
    /\ worlds' = Closure(worlds, [call EXCEPT ![p] = op])

Keep(ws, ps) ==
    /\ call' = Abstract(Nil)!Without(call, ps)
    /\ worlds' = {[w EXCEPT !.result = Abstract(w)!Without(@, ps)] : w \in ws}

SeeReturn(p, r) == Keep({w \in worlds : Abstract(w)!MayReturn(w, p, r)}, {p})

SeeForget(ps) == Keep(worlds, ps)

(* Someone reads the whole tree while no call is open. *)
SeeTree(tree) == Keep({w \in worlds : w.tree = tree}, {})
=============================================================================
