------------------------------- MODULE AsBuilt ------------------------------
(* Two freedoms that libsimurghfs takes, and that most models leave out to   *)
(* stay small. The model hardened-as-built has both.                         *)
EXTENDS Hardened

(* For EntryOrders. A rename frees its old entry before the one that it      *)
(* replaced, wherever they lie. No process owns more than two.               *)
EitherOrder == {EntryList, [i \in DOMAIN EntryList |-> EntryList[Len(EntryList) + 1 - i]]}

(* For Suspects. A waiter reads the lock's word and then asks about the      *)
(* process that it named, which may have let go and died meanwhile.          *)
Anyone(l) == Procs
=============================================================================
