------------------------------ MODULE MCLitmus ------------------------------
(* Runs the litmus tests of spec/persistency.md that PMem covers. For each   *)
(* program the set of images that a power failure at the end may leave must  *)
(* be exactly the one listed. An image is <<x, x2, y>>; x and x2 share a     *)
(* line.                                                                     *)
EXTENDS PMem

CONSTANT Claimed   \* the tests: <<program, images>>

VARIABLES
    program,   \* the instructions that are left
    images,    \* those that the test lists
    evicted,   \* whether a line has been evicted
    off        \* whether the power has failed

TypeOK ==
    /\ PMemTypeOK({"x", "y"},
                  LAMBDA line, c : c \in IF line = "x" THEN [x : Nat, x2 : Nat] ELSE [y : Nat],
                  Nat)
    /\ \A i \in 1..Len(program) :
          program[i][1] \in {"store", "flush", "fence", "locked", "die", "movnt", "sync"}
    /\ images \subseteq Nat \X Nat \X Nat
    /\ evicted \in BOOLEAN /\ off \in BOOLEAN

Set(word, value) == <<"store", word, value>>
X == Set("x", 1)
Y == Set("y", 1)
WriteBack(p) == <<"flush", p>>   \* of x's line
Sfence(p) == <<"fence", p>>
LockedY(p) == <<"locked", p>>
Death(p) == <<"die", p>>
MovntX(p) == <<"movnt", p>>
Sync(p) == <<"sync", p>>   \* the call; a fence stands for its return

Either == {0, 1}

Tests == {
    <<<<X, Y>>, Either \X {0} \X Either>>,                                       \* P1
    <<<<X, Set("x2", 1)>>, {<<0, 0, 0>>, <<1, 0, 0>>, <<1, 1, 0>>}>>,      \* P2
    <<<<X, WriteBack(1), Y>>, Either \X {0} \X Either>>,                         \* P5
    <<<<X, WriteBack(1), Sfence(1), Y>>, {1} \X {0} \X Either>>,
    <<<<WriteBack(1), X, Sfence(1), Y>>, Either \X {0} \X Either>>,
    <<<<X, WriteBack(1), Set("x", 2), Sfence(1), Y>>, {1, 2} \X {0} \X Either>>,
    <<<<X, WriteBack(1), Sfence(2), Y>>, Either \X {0} \X Either>>,
    <<<<X, Sfence(1), Y>>, Either \X {0} \X Either>>,                            \* P6
    <<<<X, WriteBack(1), LockedY(1)>>, {1} \X {0} \X Either>>,
    <<<<MovntX(1), Y>>, Either \X {0} \X Either>>,                               \* P7
    <<<<MovntX(1), Sfence(1), Y>>, {1} \X {0} \X Either>>,
    <<<<MovntX(1), WriteBack(2), Sfence(2), Y>>, Either \X {0} \X Either>>,
    <<<<MovntX(1), Set("x", 2), WriteBack(2), Sfence(2)>>, {<<2, 0, 0>>}>>,
    <<<<MovntX(1), Sync(2), Sfence(2), Y>>, {1} \X {0} \X Either>>,              \* P8
    <<<<Sync(2), X, Sfence(2), Y>>, Either \X {0} \X Either>>,
    <<<<X, WriteBack(1), Death(1), Sfence(1)>>, Either \X {0} \X {0}>>,       \* P10
    <<<<MovntX(1), Death(1), WriteBack(2), Sfence(2)>>, {<<1, 0, 0>>}>>,
    <<<<X, Death(1), WriteBack(2), Sfence(2)>>, {<<1, 0, 0>>}>>}

(* A belief that P5 refutes: that a flush is enough without a fence. *)
FlushAlone == {<<<<X, WriteBack(1), Y>>, {1} \X {0} \X Either>>}

LineOf(word) == IF word = "y" THEN "y" ELSE "x"

Init ==
    /\ PMemInit([x |-> [x |-> 0, x2 |-> 0], y |-> [y |-> 0]])
    /\ \E test \in Claimed : program = test[1] /\ images = test[2]
    /\ evicted = FALSE /\ off = FALSE

Execute ==
    /\ program # <<>> /\ program' = Tail(program)
    /\ LET i == Head(program)
       IN CASE i[1] = "store" -> Store(LineOf(i[2]), [mem[LineOf(i[2])] EXCEPT ![i[2]] = i[3]])
            [] i[1] = "flush" -> FlushLines(i[2], {"x"})
            [] i[1] = "fence" -> FenceBy(i[2])
            [] i[1] = "locked" -> LockedStore(i[2], "y", [y |-> 1])
            [] i[1] = "movnt" -> NonTemporalStore(i[2], "x", [mem.x EXCEPT !.x = 1])
            [] i[1] = "sync" -> SyncBegins(i[2], {"x", "y"})
            [] i[1] = "die" -> Abandon({i[2]})
    /\ UNCHANGED <<images, evicted, off>>

Eviction == (\E line \in {"x", "y"} : Evict(line)) /\ evicted' = TRUE
                /\ UNCHANGED <<program, images, off>>

PowerFailure == program = <<>> /\ LoseCache /\ off' = TRUE /\ UNCHANGED <<program, images, evicted>>

Next == Execute \/ Eviction \/ PowerFailure

Spec == Init /\ [][Next]_<<pm, program, images, evicted, off>>

(* Without evictions every listed image is possible. With them, no other is. *)
ImagesAsClaimed ==
    program = <<>> =>
        LET possible == {<<m.x.x, m.x.x2, m.y.y>> : m \in Images(DOMAIN older)}
        IN IF evicted \/ off THEN possible \subseteq images ELSE possible = images
=============================================================================
