------------------------------- MODULE Bounds -------------------------------
(* What keeps the models small, apart from the scenarios themselves.         *)
EXTENDS Machine

(* For Crashes. Each also allows fewer. *)
NoCrash == <<>>
OneDeath == <<{"death"}>>
OnePower == <<{"power"}>>
OneCrash == <<{"death", "power"}>>
TwoDeaths == OneDeath \o OneDeath
DeathThenPower == OneDeath \o OnePower
TwoCrashes == OneCrash \o OneCrash
TwoDeathsThenPower == TwoDeaths \o OnePower

(* For Candidates. Taking the lowest free object reuses a freed one as soon  *)
(* as possible. It is a restriction: other choices are not explored.         *)
LowestFree(list) == {FirstFree(mem, list)} \ {Nil}

(* For StepsAfterPowerOn. Flushing an empty cache does nothing. *)
ScanAtOnce == Do("Recover_Scan") \o Idle

(* For VIEW. Once the power can no longer fail, what is durable has no effect. *)
View ==
    <<mem, IF phase = "off" \/ \E i \in DOMAIN crashes : "power" \in crashes[i]
           THEN <<older, local>> ELSE [p \in Actors |-> [local[p] EXCEPT !.wrote = {}]],
      lock, job, todo, result, outside, misfreed, history>>
=============================================================================
