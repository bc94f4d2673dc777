// The workload's marked operations. Their boundaries cut the trace into segments: segment N has the
// crash points that come after N boundaries.
#pragma once

#include <map>

#include "event.hpp"

namespace crashline
{

struct Boundary {
    uint64_t event;
    uint32_t thread;
    bool begins;
    std::string name; // of an operation that begins
};

// Takes the marks of --op-function and crashline.h, or if there are none PMDK's log markers.
class BoundaryFinder
{
public:
    void add(const Event &event, ThreadInfo thread);
    // Where each operation began that its program went on without. It takes in all later ones of
    // its thread, and then none of those has to be durable. One that a kill cut short is not among
    // them.
    [[nodiscard]] std::vector<Boundary> unended() const;
    [[nodiscard]] std::vector<Boundary> take();

private:
    struct Open {
        size_t boundary = 0; // where it began
        uint32_t pid = 0;
        uint32_t depth = 0;
        bool is_abandoned = false;
    };
    // Keeps the outermost of each thread's nested pairs.
    struct Outermost {
        void begin(const Event &event, ThreadInfo thread, std::string_view name);
        void end(const Event &event);
        void abandon_process(uint32_t pid);

        std::vector<Boundary> boundaries;
        std::map<uint32_t, Open> open; // by thread
    };
    Outermost marked_, logged_;
};

} // namespace crashline
