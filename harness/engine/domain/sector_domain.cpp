// Files on block storage: P12 of spec/persistency.md.
#include "domain.hpp"

namespace crashline
{

namespace
{

class SectorDomain final : public Domain
{
public:
    explicit SectorDomain(PendingStores &pending) : pending_(pending) {}

    [[nodiscard]] DomainTraits traits() const override
    {
        return {.line_bytes = SECTOR_BYTES, .stores_tear = false, .has_flushes = false};
    }

    void take(const Event &event) override
    {
        if (event.kind == CL_STORE) {
            pending_.add(event, Awaits::SYNC);
        } else if (event.kind == CL_SYNC) { // P8
            Selection covered = covered_by_sync(event);
            pending_.make_durable(event, {&covered, 1});
        } else if (event.kind == CL_RESIZE) { // P11
            pending_.truncate(event);
        }
    }

private:
    PendingStores &pending_;
};

} // namespace

std::unique_ptr<Domain> make_disk(PendingStores &pending)
{
    return std::make_unique<SectorDomain>(pending);
}

} // namespace crashline
