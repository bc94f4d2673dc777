// The lazy strategy: one oracle run for each class of states that agree in all that it reads.
#include <unordered_set>

#include "checksums.hpp"
#include "strategy.hpp"

namespace crashline
{

namespace
{

constexpr size_t RUNS_PER_POINT_AT_ONCE = 64;
// After so many sets in which no checksum was found, a crash point is searched without looking.
constexpr unsigned VAIN_EXAMINATIONS_MAX = 8;
// Takes the place of `max_states` for the runs at a large point, but for those that seek a
// checksum.
constexpr uint64_t RUNS_AFTER_FINDING_MAX = 256;

// The search of one crash point, and what is left of its budget.
struct PointSearch {
    PointResult &result;
    Classes classes;
    uint64_t runs_left;
    uint64_t class_runs_left; // of those, for the members of sets
    uint64_t failures_left;

    Checksums *checksums;
    std::optional<Checksums::Example> example;
    unsigned vain_examinations = 0;
    // States that failed while a checksum was looked for. The classes may never come to them.
    std::map<Hash, std::pair<Crash, OutcomeId>> failed_probes;
};

// The runs that several crash points wait for, without repeats.
struct Questions {
    std::vector<Oracle::Question> list;
    std::unordered_set<Hash, HashHasher> asked;
    bool awaits_turn = false; // an examination needs another round, though perhaps no run
};

// Returns whether that takes a run.
bool ask(PointSearch &search, Questions &questions, const Crash &crash,
         const Oracle::Knowledge &known)
{
    if (search.runs_left == 0 || !questions.asked.insert(known.question).second)
        return false;
    search.runs_left--;
    questions.list.push_back({crash, known.track});
    return true;
}

Checksums::Result look_for_checksum(PointSearch &search, const Classes::Set *set,
                                    const Response &member, Questions &questions, Oracle &oracle,
                                    const OutcomeSink &sink)
{
    if (!member.passes || search.runs_left == 0 ||
        search.vain_examinations >= VAIN_EXAMINATIONS_MAX)
        return Checksums::Result::NO_CHECKSUM;
    const auto respond = [&](const Crash &crash) -> std::optional<Response> {
        std::vector<Read> reads;
        const Oracle::Knowledge known = oracle.look_up(crash, &reads);
        if (known.outcome == NO_OUTCOME) {
            ask(search, questions, crash, known);
            return std::nullopt;
        }
        const bool passes = sink.passes(search.result, known.outcome);
        if (!passes && search.failed_probes.size() < FAILURES_PER_LARGE_POINT)
            search.failed_probes.try_emplace(crash.hash(), crash, known.outcome);
        return Response{known.outcome, passes && known.by_reads, std::move(reads), known.path};
    };
    const Checksums::Result result =
        search.checksums->examine(search.classes, set, member, search.example, respond);
    search.vain_examinations += result == Checksums::Result::NO_CHECKSUM;
    return result;
}

// Settles the open sets whose answer is known, and adds questions for some of the others.
void advance(PointSearch &search, Questions &questions, Oracle &oracle, OutcomeSink &sink)
{
    Classes &classes = search.classes;
    std::vector<const Classes::Set *> waiting;
    while (!classes.open.empty() && waiting.size() < RUNS_PER_POINT_AT_ONCE &&
           search.failures_left > 0) {
        const Classes::Set *set = classes.open.front();
        classes.open.pop_front();
        const Crash crash = classes.member(set);
        Reads reads(std::in_place);
        const Oracle::Knowledge known = oracle.look_up(crash, &*reads);
        if (known.outcome == NO_OUTCOME) {
            waiting.push_back(set);
            if (search.class_runs_left > 0 && ask(search, questions, crash, known))
                search.class_runs_left--;
            continue;
        }
        if (search.checksums && known.by_reads) {
            const Response member{known.outcome, sink.passes(search.result, known.outcome), *reads,
                                  known.path};
            const auto result = look_for_checksum(search, set, member, questions, oracle, sink);
            if (result == Checksums::Result::TRUSTED)
                continue;
            if (result == Checksums::Result::WAITING) {
                // What it shows may spare the other sets their probes.
                waiting.push_back(set);
                questions.awaits_turn = true;
                break;
            }
        }

        if (!known.by_reads)
            reads.reset();
        if (!sink.add_class(search.result, crash, known, reads))
            search.failures_left--;
        classes.settle(set, reads ? &*reads : nullptr);
    }
    classes.open.insert(classes.open.begin(), waiting.begin(), waiting.end());
}

class Lazy final : public Strategy
{
public:
    Lazy(uint64_t max_states, uint64_t seed, Checksums *checksums, uint64_t runs)
        : max_states_(max_states), class_runs_(runs - eager_reserve(runs)), checksums_(checksums),
          eager_(eager_strategy(std::max(eager_reserve(runs), EXTREME_STATES), seed))
    {
    }

    void search(PointResults results, Oracle &oracle, OutcomeSink &sink) const override
    {
        std::deque<PointSearch> searches;
        for (PointResult *result : results) {
            const bool is_large = result->point.state_count() > max_states_;
            searches.push_back({*result, Classes(result->point, classes_per_point_max(max_states_)),
                                is_large ? max_states_ - eager_reserve(max_states_) : UINT64_MAX,
                                is_large ? class_runs_ : UINT64_MAX,
                                is_large ? result->failures_wanted : UINT64_MAX, checksums_});
        }
        for (;;) {
            Questions questions;
            if (checksums_)
                checksums_->begin_round();
            for (PointSearch &search : searches)
                if (questions.list.size() < STATES_AT_ONCE)
                    advance(search, questions, oracle, sink);
            const bool is_done = questions.list.empty() && !questions.awaits_turn;
            if (is_done || oracle.stop() != Stop::NOT_STOPPED)
                break;
            oracle.ask(questions.list);
        }

        std::vector<PointResult *> unfinished;
        for (PointSearch &search : searches) {
            PointResult &result = search.result;
            if (result.covered < search.classes.covered())
                result.covered = search.classes.covered();
            result.complete_on_trust = search.classes.finish();
            if (result.complete_on_trust && search.classes.covered() == search.classes.total())
                result.exhaustive = true;
            if (!result.exhaustive)
                for (const auto &[hash, probe] : search.failed_probes)
                    sink.add_state(result, probe.first, probe.second);
            if (!result.exhaustive && !result.complete_on_trust && search.failures_left > 0)
                unfinished.push_back(&result);
        }
        eager_->search(unfinished, oracle, sink);
    }

private:
    uint64_t max_states_, class_runs_;
    Checksums *checksums_;
    std::unique_ptr<Strategy> eager_;
};

} // namespace

std::unique_ptr<Strategy> lazy_strategy(uint64_t max_states, uint64_t seed, Checksums *checksums,
                                        bool after_finding)
{
    const uint64_t runs = after_finding ? std::min(max_states, RUNS_AFTER_FINDING_MAX) : max_states;
    return std::make_unique<Lazy>(max_states, seed, checksums, runs);
}

} // namespace crashline
