----------------------------- MODULE MCPublished ----------------------------
(* The root module of the models named published-*.                          *)
EXTENDS Published, Bounds, Scenarios
=============================================================================
