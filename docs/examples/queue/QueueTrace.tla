----------------------------- MODULE QueueTrace -----------------------------
(* Which action of Queue each event of queue.c is. *)
EXTENDS Queue

Match(e) ==
    CASE e.kind = "begin" -> Call(e.process, e.name, IF e.name = "push" THEN e.args[1] ELSE 0)
      [] e.kind = "death" -> Die(e.process)
      [] OTHER -> Do(e.process, <<e.kind, e.path, e.value>>)

Hidden == \E p \in Processes : Decide(p)
=============================================================================
