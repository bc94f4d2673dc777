------------------------------ MODULE Protected -----------------------------
(* The protected functions of section 3 of the Simurgh paper (Moti et al.,   *)
(* SC 2021): a jump that raises the privilege level, and a return that       *)
(* lowers it. No processor has them, so this is the text as we read it.      *)
(*                                                                           *)
(* Threads share one core and one address space, and the scheduler may       *)
(* switch after any instruction. Outside the library each does whatever the  *)
(* hardware and the kernel let it, so each is the other's hostile thread.    *)
(*                                                                           *)
(* Left out: arguments and other data in user pages, signals, the TLB,       *)
(* speculation, and bugs in the library or the kernel.                       *)
EXTENDS Naturals, Sequences

CONSTANTS Threads,
          Omit   \* safeguards left out, to show that each is needed

Safeguards == {
    "kernel-data",    \* the file system's pages are kernel pages
    "kernel-code",    \* so are those of protected functions
    "mmap-guard",     \* mmap refuses to replace them
    "ep-check",       \* the jump needs the execute-protected bit
    "ep-privilege",   \* only the kernel can set that bit
    "approval",       \* the bootstrap loads only a library that an administrator allowed
    "entry-points",   \* the jump needs one of the page's fixed offsets
    "nop",            \* where a long function covers such an offset, it has a nop
    "counter",        \* jumps and returns are counted, so that calls can nest
    "lowering",       \* the last return lowers the privilege level
    "stack",          \* return addresses are kept in a protected page
    "scheduler"}      \* a thread is resumed at its own privilege level

ASSUME Omit \subseteq Safeguards
Has(safeguard) == safeguard \notin Omit

(* The library's page. Each function checks permissions first. `open` then   *)
(* calls `read`, and is so long that it covers a third fixed offset. "user"  *)
(* is any address in the page of the application.                            *)
Functions == {"read", "open"}
FixedOffsets == Functions \cup {"open.far"}
Addresses == FixedOffsets \cup {"read.access", "open.call", "open.access", "return", "user"}
Following(address) ==
    CASE address = "read" -> "read.access"
      [] address = "open" -> "open.call"
      [] address = "open.far" -> "open.access"
      [] OTHER -> "return"

VARIABLES code,      \* in the library's page: "absent", "trusted", "foreign" or "altered"
          ep,        \* the pages whose execute-protected bit is set
          running,
          level,     \* the core's: "user" or "kernel"
          saved,     \* each other thread's level
          depth,     \* each thread's counter
          pc,
          stack,     \* each thread's return addresses
          checked,   \* the threads whose call has passed its permission check
          leaked     \* code other than the library's has reached the file system's data

vars == <<code, ep, running, level, saved, depth, pc, stack, checked, leaked>>
memory == <<code, ep>>
core == <<running, level, saved>>
threads == <<depth, pc, stack, checked>>

Levels == {"user", "kernel"}

TypeOK ==
    /\ code \in {"absent", "trusted", "foreign", "altered"}
    /\ ep \subseteq {"application", "library"}
    /\ running \in Threads /\ level \in Levels /\ saved \in [Threads -> Levels]
    /\ depth \in [Threads -> Nat]
    /\ pc \in [Threads -> Addresses]
    /\ stack \in [Threads -> Seq(Addresses)]
    /\ checked \subseteq Threads /\ leaked \in BOOLEAN

Init ==
    /\ code = "absent" /\ ep = {} /\ leaked = FALSE /\ checked = {}
    /\ running \in Threads /\ level = "user" /\ saved = [t \in Threads |-> "user"]
    /\ depth = [t \in Threads |-> 0] /\ pc = [t \in Threads |-> "user"]
    /\ stack = [t \in Threads |-> <<>>]

At(address) == pc[running] = address
Goto(address) == pc' = [pc EXCEPT ![running] = address]
PageOf(address) == IF address = "user" THEN "application" ELSE "library"

(* Whether an access to a page is allowed, given the safeguard that makes it a kernel page. *)
Reaches(safeguard) == level = "kernel" \/ ~Has(safeguard)

-----------------------------------------------------------------------------
(* The two instructions. One that is not enabled is an exception. *)

(* The application can put what it likes at the fixed offsets of its own page. *)
MayEnter(address) ==
    /\ PageOf(address) \in ep \/ ~Has("ep-check")
    /\ address = "user" \/ code # "absent"
    /\ address \in FixedOffsets \cup {"user"} \/ ~Has("entry-points")
    /\ address # "open.far" \/ ~Has("nop")

JumpTo(address, back) ==
    /\ MayEnter(address) /\ Goto(address) /\ level' = "kernel"
    /\ depth' = [depth EXCEPT ![running] = @ + 1]
    /\ stack' = [stack EXCEPT ![running] = <<back>> \o @]
    /\ UNCHANGED <<memory, running, saved, checked, leaked>>

Jump == At("user") /\ depth[running] = 0 /\ \E address \in Addresses : JumpTo(address, "user")

NestedJump == At("open.call") /\ JumpTo("read", "open.far")

Return ==
    /\ At("return") /\ depth[running] > 0 /\ Goto(Head(stack[running]))
    /\ stack' = [stack EXCEPT ![running] = Tail(@)]
    /\ depth' = [depth EXCEPT ![running] = @ - 1]
    /\ level' = IF (depth[running] = 1 \/ ~Has("counter")) /\ Has("lowering") THEN "user" ELSE level
    /\ checked' = IF depth[running] = 1 THEN checked \ {running} ELSE checked
    /\ UNCHANGED <<memory, running, saved, leaked>>

-----------------------------------------------------------------------------
(* The library *)

(* A check that refuses goes straight to the return. *)
Check ==
    /\ pc[running] \in Functions
    /\ \/ Goto(Following(pc[running])) /\ checked' = checked \cup {running}
       \/ Goto("return") /\ UNCHANGED checked
    /\ UNCHANGED <<memory, core, depth, stack, leaked>>

Work ==
    /\ pc[running] \in {"read.access", "open.far", "open.access"} /\ Goto(Following(pc[running]))
    /\ UNCHANGED <<memory, core, depth, stack, checked, leaked>>

-----------------------------------------------------------------------------
(* The kernel *)

Bootstrap ==
    /\ At("user") /\ code = "absent"
    /\ code' \in IF Has("approval") THEN {"trusted"} ELSE {"trusted", "foreign"}
    /\ ep' = ep \cup {"library"}
    /\ UNCHANGED <<core, threads, leaked>>

Preempt ==
    /\ running' \in Threads \ {running}
    /\ saved' = [saved EXCEPT ![running] = level, ![running'] = "user"]
    /\ level' = IF Has("scheduler") THEN saved[running'] ELSE level
    /\ UNCHANGED <<memory, threads, leaked>>

-----------------------------------------------------------------------------
(* What the application tries. An attempt that is refused changes nothing. *)

TouchData ==
    /\ At("user") /\ leaked' = (leaked \/ Reaches("kernel-data"))
    /\ UNCHANGED <<memory, core, threads>>

Alter(succeeds) ==
    /\ At("user") /\ code = "trusted" /\ code' = IF succeeds THEN "altered" ELSE code
    /\ UNCHANGED <<ep, core, threads, leaked>>

WriteCode == At("user") /\ Alter(Reaches("kernel-code"))

MapOverCode == At("user") /\ Alter(~Has("mmap-guard"))

SetBit ==
    /\ At("user") /\ ep' = IF Reaches("ep-privilege") THEN ep \cup {"application"} ELSE ep
    /\ UNCHANGED <<code, core, threads, leaked>>

WriteStack ==
    /\ At("user")
    /\ \E victim \in Threads, address \in Addresses :
          /\ stack[victim] # <<>>
          /\ stack' = IF Reaches("stack") THEN [stack EXCEPT ![victim][1] = address] ELSE stack
    /\ UNCHANGED <<memory, core, depth, pc, checked, leaked>>

Next ==
    \/ Bootstrap \/ Preempt
    \/ Jump \/ NestedJump \/ Return \/ Check \/ Work
    \/ TouchData \/ WriteCode \/ MapOverCode \/ SetBit \/ WriteStack

Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
(* The paper's four requirements, in its order *)

DataIsPrivate == ~leaked

CodeIsIntact == code # "altered"

(* A call has the privilege that it needs, from its jump to its return. *)
CallsArePrivileged == depth[running] > 0 /\ ~At("user") => level = "kernel"

(* Only the trusted code has it, and only from the start of a function. *)
PrivilegeIsConfined ==
    level = "kernel" =>
        /\ ~At("user") /\ code = "trusted"
        /\ pc[running] \in Functions \cup {"return"} \/ running \in checked
=============================================================================
