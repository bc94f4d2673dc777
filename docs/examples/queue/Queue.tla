------------------------------- MODULE Queue -------------------------------
(* The protocol of queue.c, on crashline's PMem: one step for each store,    *)
(* flush and fence. Recovery needs no repair, so a power failure is no       *)
(* action: Durable looks at every image that one could leave.                *)
EXTENDS PMem

CONSTANTS
    Processes,
    MaxCalls,
    Bug      \* "none", or one of queue.c's

VARIABLES
    todo,    \* process -> the steps that are left of its call
    holder,  \* of the kernel's lock, or 0
    busy,    \* in the pool, but never flushed and of no use after a power failure
    dead,
    calls

vars == <<pm, todo, holder, busy, dead, calls>>

(* A place is the path of a member of `struct queue`. These are its lines. *)
Slots == 2
Front == <<"head">>
Back == <<"tail">>
Slot(item) == <<"slot", item % Slots>>

Init ==
    /\ PMemInit([line \in {Front, Back} |-> 0]
                @@ [line \in {Slot(i) : i \in 1..Slots} |-> [value |-> 0, seq |-> 0]])
    /\ todo = [p \in Processes |-> <<>>]
    /\ holder = 0 /\ busy = 0 /\ dead = {} /\ calls = 0

(* A piece of code is a sequence of steps, each a kind, a place and a value. *)
Step(kind, value) == << <<kind, <<>>, value>> >>
Set(place, value) == << <<"store", place, value>> >>
Flush(line) == << <<"flush", line, 0>> >>
Fence == Step("fence", 0)
Persist(line) == Flush(line) \o Fence
When(condition, steps) == IF condition THEN steps ELSE <<>>

TakeOver ==
    LET tail == mem[Back]
    IN When(mem[Slot(tail)].seq = tail + 1 \/ Bug = "unchecked",
            When(Bug # "unflushed", Persist(Slot(tail))) \o Set(Back, tail + 1))
       \o Persist(Back) \o Persist(Front)

Push(value) ==
    LET tail == mem[Back]
    IN When(tail - mem[Front] < Slots,
            Set(Append(Slot(tail), "value"), value) \o Set(Append(Slot(tail), "seq"), tail + 1)
            \o Flush(Slot(tail)) \o When(Bug # "unordered", Fence)
            \o Set(Back, tail + 1) \o Persist(Back))

Pop == When(mem[Front] < mem[Back], Set(Front, mem[Front] + 1) \o Persist(Front))

Call(p, name, value) ==
    /\ p \notin dead /\ todo[p] = <<>> /\ calls < MaxCalls /\ calls' = calls + 1
    /\ todo' = [todo EXCEPT ![p] = Step("lock", 0) \o Set(<<"busy">>, 1) \o Step(name, value)
                                   \o Set(<<"busy">>, 0) \o Step("unlock", 0) \o Step("end", 0)]
    /\ UNCHANGED <<pm, holder, busy, dead>>

(* Steps that change nothing in the pool. They read it, and choose what comes next. *)
Decide(p) ==
    /\ todo[p] # <<>>
    /\ LET kind == Head(todo[p])[1]
           Then(steps) == todo' = [todo EXCEPT ![p] = steps \o Tail(@)]
       IN \/ kind = "lock" /\ holder = 0 /\ holder' = p /\ Then(When(busy = 1, TakeOver))
          \/ kind = "push" /\ Then(Push(Head(todo[p])[3])) /\ UNCHANGED holder
          \/ kind = "pop" /\ Then(Pop) /\ UNCHANGED holder
          \/ kind = "unlock" /\ holder' = 0 /\ Then(<<>>)
    /\ UNCHANGED <<pm, busy, dead, calls>>

StoreAt(place, value) ==
    LET line == SubSeq(place, 1, 2)
    IN CASE place[1] = "busy" -> busy' = value /\ UNCHANGED pm
         [] place[1] = "slot" -> Store(line, [mem[line] EXCEPT ![place[3]] = value]) /\ UNCHANGED busy
         [] OTHER -> Store(place, value) /\ UNCHANGED busy

(* The steps that a trace shows. *)
Do(p, step) ==
    /\ todo[p] # <<>> /\ step = Head(todo[p])
    /\ \/ step[1] = "store" /\ StoreAt(step[2], step[3])
       \/ step[1] = "flush" /\ FlushLines(p, {step[2]}) /\ UNCHANGED busy
       \/ step[1] = "fence" /\ FenceBy(p) /\ UNCHANGED busy
       \/ step[1] = "end" /\ UNCHANGED <<pm, busy>>
    /\ todo' = [todo EXCEPT ![p] = Tail(@)]
    /\ UNCHANGED <<holder, dead, calls>>

Die(p) ==
    /\ dead = {} /\ dead' = {p} /\ Abandon({p})
    /\ todo' = [todo EXCEPT ![p] = <<>>]
    /\ holder' = IF holder = p THEN 0 ELSE holder
    /\ UNCHANGED <<busy, calls>>

Next ==
    \E p \in Processes :
        Call(p, "push", p) \/ Call(p, "pop", 0) \/ Decide(p) \/ Do(p, Head(todo[p])) \/ Die(p)

IsWhole(m) ==
    /\ m[Front] <= m[Back] /\ m[Back] <= m[Front] + Slots
    /\ \A n \in m[Front] + 1 .. m[Back] : m[Slot(n - 1)].seq = n /\ m[Slot(n - 1)].value # 0

(* What other processes see, and what a power failure may leave. *)
Whole == IsWhole(mem)
Durable == \A m \in Images(DOMAIN older) : IsWhole(m)
=============================================================================
