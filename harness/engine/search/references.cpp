// The reference images of --observe.
//
// Operations that overlap form a group, which starts and ends with none in flight; one operation by
// itself is a group too. Inside a group any subset of those in flight may have happened. The image
// for a subset is the group's first image with those operations' stores, which means something only
// if none of them needs an operation that is left out. One operation needs another if it overwrites
// the other's store, or if it reads that store while the other is in flight and then stores itself.
// Operations can also depend on each other through ordinary memory, so the outputs must show them
// to be independent as well.
#include <algorithm>
#include <deque>

#include "judge.hpp"

namespace crashline
{

namespace
{

constexpr size_t GROUP_OPERATIONS_MAX = CL_GROUP_MAX;
constexpr size_t IN_FLIGHT_MAX = 6;
constexpr size_t REFERENCES_AT_ONCE = 1024;

using Subset = std::set<size_t>; // of a group's operations

struct Group {
    struct Stage {
        size_t segment;
        Subset done, in_flight;
    };

    bool is_wanted = false;
    size_t first_reference = 0;
    CrashPoint first;
    size_t operations = 0;
    std::map<uint32_t, size_t> running; // by thread
    std::vector<Stage> stages;

    bool separable = false; // whether images of proper subsets can be built
    EventList stores;
    std::vector<size_t> owners;                      // of `stores`
    std::unordered_map<uint64_t, size_t> last_owner; // by byte
    std::map<size_t, Subset> needs;                  // of each operation
    std::map<size_t, Subset> read; // whose stores each operation has read since its own last store
};

class References
{
public:
    References(const std::vector<Boundary> &boundaries, const WantedReferences &wanted,
               Timeline &timeline, Oracle &oracle)
        : boundaries_(boundaries), wanted_(wanted), timeline_(timeline), oracle_(oracle),
          segments_(boundaries.size() + 1)
    {
        segments_[0].expected.by_prefix = true;
        segments_[0].expected.lacks_prefixes = !wanted.all_prefixes;
    }

    void add(const Event &event);
    std::vector<Expectation> finish();

private:
    struct Segment {
        Expectation expected;
        std::vector<size_t> allowed; // references, like the next two
        size_t before = 0, after = 0;
        std::vector<size_t> subsets; // allowed if the operations of `group` are independent
        size_t group = 0;
    };
    // References for a subset with both of two more operations, with each, and with neither.
    struct Square {
        size_t group, both, one, other, neither;
    };

    size_t refer(CrashPoint point, bool is_wanted);
    size_t refer_to_present(bool is_wanted);
    [[nodiscard]] bool wants_next_group() const;
    [[nodiscard]] bool wants_prefix(const Event &event) const;
    void resolve();
    void cross(const Boundary &boundary);
    void begin_group(const Boundary &boundary);
    void end_group();
    void end_quiet_segment(size_t reference);
    void add_to_group(const Event &store);
    void note_load(const Event &load);
    void allow_subsets(const Group::Stage &stage, std::map<Subset, size_t> &built);
    void add_squares(const std::vector<std::optional<size_t>> &by_choice);
    std::optional<size_t> refer_to(const Subset &subset);
    [[nodiscard]] std::set<size_t> dependent_groups() const;

    const std::vector<Boundary> &boundaries_;
    const WantedReferences &wanted_;
    Timeline &timeline_;
    Oracle &oracle_;
    std::vector<Segment> segments_;
    size_t segment_ = 0;
    std::optional<Group> group_;
    std::vector<Square> squares_;
    std::deque<std::pair<size_t, CrashPoint>> waiting_;
    std::vector<OutcomeId> outcomes_;   // by reference
    std::set<size_t> presumed_to_hang_; // these might have printed anything
};

size_t References::refer(CrashPoint point, bool is_wanted)
{
    if (is_wanted && timeline_.own().image.existing() != 0)
        waiting_.emplace_back(outcomes_.size(), std::move(point));
    outcomes_.push_back(NO_OUTCOME);
    return outcomes_.size() - 1;
}

size_t References::refer_to_present(bool is_wanted)
{
    CrashPoint point;
    timeline_.locate(point);
    return refer(std::move(point), is_wanted);
}

// Whether any segment is wanted of the group that begins at the next boundary.
bool References::wants_next_group() const
{
    size_t in_flight = 0;
    for (size_t next = segment_; next < boundaries_.size(); next++) {
        in_flight += boundaries_[next].begins ? 1 : -1;
        if (in_flight == 0)
            return false;
        if (wanted_.segments[next + 1])
            return true;
    }
    return false;
}

// Whether the prefix that ends before this event is wanted.
bool References::wants_prefix(const Event &event) const
{
    if (segment_ != 0 || !wanted_.segments[0] || event.continues_store())
        return false;
    const bool changes = event.kind == CL_RESIZE || event.kind == CL_STORE;
    if (wanted_.all_prefixes || segments_[0].allowed.empty())
        return changes;
    return wanted_.prefixes.contains(event.index);
}

void References::resolve()
{
    std::vector<Crash> crashes;
    crashes.reserve(waiting_.size());
    for (const auto &[reference, point] : waiting_)
        crashes.push_back({.point = &point});
    const std::vector<OutcomeId> outcomes = oracle_.answer(crashes);
    for (size_t i = 0; i < outcomes.size(); i++) {
        outcomes_[waiting_[i].first] = outcomes[i];
        if (outcomes[i] != NO_OUTCOME && oracle_.outcome(outcomes[i]).status == HUNG &&
            oracle_.patience().has_presumed())
            presumed_to_hang_.insert(waiting_[i].first);
    }
    waiting_.clear();
    oracle_.forget_journal();
}

void References::add(const Event &event)
{
    if (wants_prefix(event))
        segments_[0].allowed.push_back(refer_to_present(true));
    if (segment_ < boundaries_.size() && boundaries_[segment_].event == event.index)
        cross(boundaries_[segment_]);

    if (event.kind == CL_RESIZE) {
        if (group_)
            group_->separable = false;
        resolve();
        timeline_.resize(event);
        oracle_.restore_workers();
    } else if (event.kind == CL_STORE) {
        if (group_ && group_->separable)
            add_to_group(event);
        timeline_.store(event);
    } else if (event.kind == CL_LOAD && group_ && group_->separable) {
        note_load(event);
    }
    const bool full = waiting_.size() >= REFERENCES_AT_ONCE || timeline_.journal_is_long();
    if (full && !(group_ && group_->separable))
        resolve();
}

void References::end_quiet_segment(size_t reference)
{
    Segment &quiet = segments_[segment_];
    quiet.allowed.push_back(reference);
    quiet.after = reference;
}

void References::begin_group(const Boundary &boundary)
{
    Group &group = group_.emplace();
    timeline_.locate(group.first);
    group.first.events = boundary.event;
    group.is_wanted = wants_next_group();
    group.first_reference = refer(group.first, group.is_wanted || wanted_.segments[segment_]);
    group.separable =
        group.is_wanted && segment_ + 1 < boundaries_.size() && boundaries_[segment_ + 1].begins;
    end_quiet_segment(group.first_reference);
}

void References::cross(const Boundary &boundary)
{
    if (!group_)
        begin_group(boundary);
    Group &group = group_.value();
    Group::Stage stage = group.stages.empty() ? Group::Stage{} : group.stages.back();
    stage.segment = ++segment_;
    Expectation &expected = segments_[segment_].expected;
    expected.operation =
        boundary.begins ? boundary.name : segments_[segment_ - 1].expected.operation;
    if (boundary.begins) {
        group.running[boundary.thread] = group.operations;
        stage.in_flight.insert(group.operations++);
        group.separable = group.separable && group.operations <= GROUP_OPERATIONS_MAX;
    } else {
        const size_t operation = group.running.extract(boundary.thread).mapped();
        stage.in_flight.erase(operation);
        // A group past the limit is not separable, and then only an empty `done` matters.
        if (stage.done.size() <= GROUP_OPERATIONS_MAX)
            stage.done.insert(operation);
    }
    expected.in_flight = stage.in_flight.size();
    expected.quiet_at = stage.in_flight.empty() ? UINT64_MAX : group.first.events;
    if (stage.in_flight.empty())
        end_group();
    else
        group.stages.push_back(std::move(stage));
}

void References::add_to_group(const Event &store)
{
    Group &group = group_.value();
    const auto running = group.running.find(store.thread);
    if (running == group.running.end()) {
        group.separable = false;
        return;
    }
    group.stores.add(store);
    group.owners.push_back(running->second);
    Subset &needs = group.needs[running->second];
    needs.merge(std::exchange(group.read[running->second], {}));
    for (uint64_t byte = store.offset; byte < store.offset + store.payload.size(); byte++) {
        size_t &owner = group.last_owner.try_emplace(byte, running->second).first->second;
        needs.insert(std::exchange(owner, running->second));
    }
}

void References::note_load(const Event &load)
{
    Group &group = group_.value();
    const auto running = group.running.find(load.thread);
    if (running == group.running.end())
        return;
    for (uint64_t byte = load.offset; byte < load.range_end(); byte++) {
        const auto owner = group.last_owner.find(byte);
        if (owner != group.last_owner.end() &&
            group.stages.back().in_flight.contains(owner->second))
            group.read[running->second].insert(owner->second);
    }
}

std::optional<size_t> References::refer_to(const Subset &subset)
{
    Group &group = group_.value();
    for (const size_t operation : subset)
        if (!std::ranges::includes(subset, group.needs[operation]))
            return std::nullopt;
    const size_t present = timeline_.own().position;
    timeline_.seek(timeline_.own(), group.first.position);
    Branch branch({.point = &group.first}, [&](uint64_t offset) { return timeline_.line(offset); });
    for (size_t i = 0; i < group.stores.size(); i++)
        if (subset.contains(group.owners[i]))
            branch.store(group.stores[i]);
    timeline_.seek(timeline_.own(), present);
    CrashPoint point;
    branch.locate(point);
    return refer(std::move(point), true);
}

void References::allow_subsets(const Group::Stage &stage, std::map<Subset, size_t> &built)
{
    Segment &segment = segments_[stage.segment];
    const std::vector<size_t> in_flight(stage.in_flight.begin(), stage.in_flight.end());
    std::vector<std::optional<size_t>> by_choice(size_t{1} << in_flight.size());
    segment.group = group_.value().first_reference;
    for (size_t chosen = 0; chosen < by_choice.size(); chosen++) {
        Subset subset = stage.done;
        for (size_t i = 0; i < in_flight.size(); i++)
            if (chosen >> i & 1)
                subset.insert(in_flight[i]);
        if (!built.contains(subset))
            if (const auto reference = refer_to(subset))
                built[subset] = *reference;
        if (built.contains(subset))
            by_choice[chosen] = segment.subsets.emplace_back(built[subset]);
        else
            segment.expected.complete = false;
    }
    add_squares(by_choice);
}

void References::add_squares(const std::vector<std::optional<size_t>> &by_choice)
{
    for (size_t both = 0; both < by_choice.size(); both++) {
        const size_t without_lowest = both & (both - 1);
        const size_t neither = without_lowest & (without_lowest - 1);
        const size_t other = both ^ without_lowest ^ neither;
        if (without_lowest && by_choice[both] && by_choice[without_lowest] && by_choice[other] &&
            by_choice[neither])
            squares_.push_back({group_.value().first_reference, by_choice[both].value(),
                                by_choice[without_lowest].value(), by_choice[other].value(),
                                by_choice[neither].value()});
    }
}

// An independent operation adds and removes the same lines whether or not another has happened.
std::set<size_t> References::dependent_groups() const
{
    const auto sum = [&](size_t reference) {
        const OutcomeId outcome = outcomes_[reference];
        return outcome == NO_OUTCOME ? 0 : oracle_.outcome(outcome).output.line_sum;
    };
    std::set<size_t> groups;
    for (const Square &square : squares_)
        if (sum(square.both) - sum(square.one) != sum(square.other) - sum(square.neither))
            groups.insert(square.group);
    return groups;
}

void References::end_group()
{
    const Group &group = group_.value();
    const size_t last_reference = refer_to_present(group.is_wanted || wanted_.segments[segment_]);
    std::map<Subset, size_t> built;
    for (const Group::Stage &stage : group.stages) {
        Segment &segment = segments_[stage.segment];
        segment.before = group.first_reference;
        segment.after = last_reference;
        if (stage.done.empty())
            segment.allowed.push_back(group.first_reference);
        if (*stage.in_flight.rbegin() + 1 == group.operations ||
            stage.done.contains(group.operations - 1))
            segment.allowed.push_back(last_reference);
        if (group.separable && stage.in_flight.size() <= IN_FLIGHT_MAX)
            allow_subsets(stage, built);
        else
            segment.expected.complete = group.operations == 1;
    }
    if (segments_[segment_].expected.in_flight == 0) {
        segments_[segment_].allowed.push_back(last_reference);
        segments_[segment_].before = last_reference;
    }
    group_.reset();
}

std::vector<Expectation> References::finish()
{
    if (group_)
        end_group();
    else
        end_quiet_segment(refer_to_present(true));
    resolve();

    std::vector<Expectation> expectations;
    const bool stopped = oracle_.stop() != Stop::NOT_STOPPED;
    const std::set<size_t> dependent = dependent_groups();
    for (Segment &segment : segments_) {
        Expectation &expected = segment.expected;
        if (!segment.subsets.empty() && dependent.contains(segment.group))
            expected.complete = false;
        else
            segment.allowed.insert(segment.allowed.end(), segment.subsets.begin(),
                                   segment.subsets.end());
        for (const size_t reference : segment.allowed) {
            const OutcomeId outcome = outcomes_[reference];
            if (outcome != NO_OUTCOME && oracle_.outcome(outcome).status == 0)
                expected.allowed.insert(outcome);
            else if ((outcome == NO_OUTCOME && stopped) || presumed_to_hang_.contains(reference) ||
                     (!expected.by_prefix && reference != segment.before))
                expected.complete = false;
        }
        expected.before = outcomes_[segment.before];
        expected.after = outcomes_[segment.after];
        expectations.push_back(std::move(expected));
    }
    return expectations;
}

} // namespace

std::vector<Expectation> find_expectations(const Trace &trace,
                                           const std::vector<Boundary> &boundaries,
                                           const WantedReferences &wanted, Timeline &timeline,
                                           Oracle &oracle)
{
    References references(boundaries, wanted, timeline, oracle);
    EventReader reader(trace);
    while (const Event *event = reader.next())
        references.add(*event);
    return references.finish();
}

} // namespace crashline
