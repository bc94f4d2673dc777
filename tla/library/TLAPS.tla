-------------------------------- MODULE TLAPS -------------------------------
(* Stands in for the proof system's module of this name, so that a module    *)
(* with proofs parses. TLC skips proofs, so only the names matter. A         *)
(* TLAPS.tla beside the specification or in a --library folder comes first.  *)

(* Provers *)
SMT == TRUE
SMTT(seconds) == TRUE
CVC3 == TRUE
CVC3T(seconds) == TRUE
CVC4 == TRUE
CVC4T(seconds) == TRUE
Yices == TRUE
YicesT(seconds) == TRUE
veriT == TRUE
veriTT(seconds) == TRUE
Z3 == TRUE
Z3T(seconds) == TRUE
Spass == TRUE
SpassT(seconds) == TRUE
Zipper == TRUE
ZipperT(seconds) == TRUE
LS4 == TRUE
LS4T(seconds) == TRUE
Zenon == TRUE
ZenonT(seconds) == TRUE
Isa == TRUE
IsaT(seconds) == TRUE
AllProvers == TRUE
AllProversT(seconds) == TRUE
AllSMT == TRUE
AllSMTT(seconds) == TRUE
AllIsa == TRUE
AllIsaT(seconds) == TRUE
IsaM(method) == TRUE
IsaMT(method, seconds) == TRUE
IsaWithSetExtensionality == TRUE
PTL == TRUE
PropositionalTemporalLogic == TRUE
SimpleArithmetic == TRUE
SlowZenon == TRUE
SlowerZenon == TRUE
VerySlowZenon == TRUE
SlowestZenon == TRUE

(* Isabelle's tactics *)
Auto == TRUE
SlowAuto == TRUE
SlowerAuto == TRUE
SlowestAuto == TRUE
Force == TRUE
SlowForce == TRUE
SlowerForce == TRUE
SlowestForce == TRUE
Blast == TRUE
SlowBlast == TRUE
SlowerBlast == TRUE
SlowestBlast == TRUE
Simplification == TRUE
SlowSimplification == TRUE
SlowerSimplification == TRUE
SlowestSimplification == TRUE
SimplifyAndSolve == TRUE
SlowSimplifyAndSolve == TRUE
SlowerSimplifyAndSolve == TRUE
SlowestSimplifyAndSolve == TRUE
AutoBlast == TRUE

(* Directives to the proof manager *)
ExpandENABLED == TRUE
ExpandCdot == TRUE
AutoUSE == TRUE
Lambdify == TRUE
ENABLEDaxioms == TRUE
ENABLEDrules == TRUE
ENABLEDrewrites == TRUE
LevelComparison == TRUE
Trivial == TRUE

THEOREM SetExtensionality == \A A, B : (\A e : e \in A <=> e \in B) => A = B
THEOREM NoSetContainsEverything == \A A : \E e : e \notin A
=============================================================================
