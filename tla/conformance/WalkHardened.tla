---------------------------- MODULE WalkHardened ----------------------------
(* Spec to code: TLC makes behaviours of Hardened and prints their steps,    *)
(* which the library must then take too. The walk's seed chooses who moves.  *)
(*                                                                           *)
(* The spec allows more than a scheduler can make the library do. The        *)
(* definitions under "Steering" leave those choices out.                     *)
EXTENDS TraceBase

CONSTANTS
    Starts,   \* see StartFrom
    Walks     \* each has the number of a `start`, a `script` for each process, a `seed`, and
              \* `crashes`: each a `kind`, and how many steps come `after` the one before

VARIABLES
    chosen,    \* the number of the walk
    taken,     \* how many steps it has had
    random,    \* a pseudo-random number, new in each step
    last,      \* the step that led here
    crashed,   \* <<how many crashes there have been, `taken` at the last one>>
    spent,     \* the objects that have ever been in use
    retired    \* the entries that renames have left behind

WalkTypeOK ==
    /\ chosen \in DOMAIN Walks /\ taken \in Nat /\ random \in Nat /\ crashed \in Nat \X Nat
    /\ last.action \in STRING /\ last.by \in OrNil(Actors) /\ last.result \in OrNil(Results)
    /\ \A line \in DOMAIN last.stores : CanHold(line, last.stores[line])
    /\ spent \subseteq Objects /\ retired \subseteq Entries

This == Walks[chosen]
Pick(list, number) == list[(number % Len(list)) + 1]

(* For Choices. *)
ScriptedChoice(p) ==
    IF started[p] < Len(This.script[p]) THEN {This.script[p][started[p] + 1]} ELSE {}

-----------------------------------------------------------------------------
(* Steering *)

(* For Candidates. Which object the library takes cannot be chosen, so each  *)
(* gets a new name.                                                          *)
NeverUsed(list) == {First(InOrder(list, FreeIn(Starts[This.start], list) \ spent))} \ {Nil}

(* A handle comes from a lookup, so its directory was there. *)
MayCall(p) ==
    \E op \in Choices(p) : \A place \in {op.from, op.to} \ {Nil} : InodeWithId(mem, place[1]) # Nil

(* The library reaps all the dead in one go, and a lookup leaves nothing to reap. *)
Reapable == {q \in Procs : status[q] = "dead" /\ call[q] # Nil /\ call[q].kind # "lookup"}
MayReap == Cardinality(Reapable) = 1 /\ \A q \in Reapable : MayClaim(q)
Reaping(p) == call[p] = Nil /\ Busy(p)

OldEntryFirst(steps) ==
    LET zeroed == SelectSeq(steps, LAMBDA step : step[1] = "Free_Zero")
    IN \A i \in 2..Len(zeroed) : zeroed[i][2] \notin retired

(* A free object's place may be another's by now, so its head stays. The     *)
(* sweep frees whole slabs, which the spec does not have.                    *)
ChosenImage ==
    [line \in Lines |->
        IF line \notin DOMAIN older \/ IsFree(mem, line[1]) THEN mem[line]
        ELSE LET place == CHOOSE i \in DOMAIN ObjectList : ObjectList[i] = line[1]
                 earlier == [i \in DOMAIN older[line] |-> older[line][i].content]
             IN Pick(Append(earlier, mem[line]), random \div (place + 1))]
MayLosePower == phase = "up" \/ \E i \in DOMAIN todo[Boot] : todo[Boot][i][1] = "Recover_Scan"

-----------------------------------------------------------------------------
ActorList == <<"p1", "p2", "p3", Boot>>

CanMove(p) == IF Busy(p) THEN CanStep(p) ELSE p # Boot /\ Ready(p) /\ (MayCall(p) \/ MayReap)

(* Mostly the one that moved last. *)
Mover(movers) ==
    IF last.by \in movers /\ random % 5 # 0 THEN last.by
    ELSE Pick(InOrder(ActorList, movers), random \div 5)

ActionsOf(p) ==
    IF ~Busy(p)
    THEN {IF MayReap /\ (~MayCall(p) \/ random % 3 = 0) THEN "Reap_Claim" ELSE "Call"}
    ELSE {todo[p][1][1], "Search_LockMore", "Search_Relock", "Alloc_Fail", "Lookup_Retry",
          "Timeout_Claim"}

DueCrash ==
    IF crashed[1] = Len(This.crashes) THEN "none"
    ELSE LET next == This.crashes[crashed[1] + 1]
         IN IF taken >= crashed[2] + next.after THEN next.kind ELSE "none"

(* Pairs of an action and who takes it. At most one of them is enabled. *)
PossibleSteps ==
    LET movers == {p \in Actors : CanMove(p)}
    IN IF phase = "off" THEN {<<"PowerOn", Nil>>}
       ELSE IF phase = "up" /\ \A p \in Procs : status[p] # "alive" THEN {<<"Reopen", Nil>>}
       ELSE IF DueCrash = "power" /\ MayLosePower THEN {<<"PowerFailure", Nil>>}
       ELSE IF /\ DueCrash = "death" /\ last.by # Nil /\ Busy(last.by)
               /\ \A p \in Procs \ {last.by} : ~Reaping(p)
            THEN {<<"Die", last.by>>}
       ELSE IF movers = {} THEN {}
       ELSE {<<name, Mover(movers)>> : name \in ActionsOf(Mover(movers))}

WalkInit ==
    /\ chosen \in DOMAIN Walks /\ StartFrom(Starts[This.start])
    /\ taken = 0 /\ random = This.seed /\ crashed = <<0, 0>> /\ retired = {}
    /\ spent = {o \in Objects : ~IsFree(mem, o)}
    /\ last = [action |-> "Init", by |-> Nil, result |-> Nil, stores |-> <<>>]

WalkNext ==
    /\ last.action # "Recover_Done"
    /\ \E move \in PossibleSteps :
          LET name == move[1]
              p == move[2]
          IN /\ IF name = "PowerOn" THEN mem' = ChosenImage ELSE TRUE
             /\ Take(name, p)
             /\ (name = "Reap_Claim" => local'[p].as \in Reapable) = TRUE
             /\ (name = "Retract" => OldEntryFirst(todo'[p])) = TRUE
             /\ last' = [action |-> name, by |-> p,
                         result |-> IF name = "Return" THEN result[p] ELSE Nil,
                         stores |-> IF mem' = mem THEN <<>>
                                    ELSE [line \in {l \in Lines : mem'[l] # mem[l]} |-> mem'[line]]]
             /\ crashed' = IF name \in {"Die", "PowerFailure"} THEN <<crashed[1] + 1, taken + 1>>
                           ELSE crashed
             /\ retired' = retired \cup (IF name = "Rename6_InvalidateEntry" THEN {Job(p).old} ELSE {})
    /\ spent' = spent \cup {line[1] : line \in DOMAIN last'.stores}
    /\ taken' = taken + 1 /\ random' = (random * 75 + 74) % 65537 /\ UNCHANGED chosen

Printed == PrintT(ToString(<<"step", chosen, taken, last, Held(lock), Broken>>))

WalkView == <<chosen, taken, todo, job>>
=============================================================================
