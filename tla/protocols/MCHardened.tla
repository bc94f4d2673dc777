----------------------------- MODULE MCHardened -----------------------------
(* The root module of the models named hardened-* and without-*.             *)
EXTENDS AsBuilt, Bounds, Scenarios

(* Two fixes are switched off in Steps, which does not know of Omit. *)
FlushesRepeatsUnlessOmitted == Has("redo")
RowsToFlushUnlessOmitted == IF Has("recovery-flush") THEN RowLines ELSE {}
=============================================================================
