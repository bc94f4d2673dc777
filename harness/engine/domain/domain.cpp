#include "domain.hpp"

namespace crashline
{

using MakeDomain = std::unique_ptr<Domain>(PendingStores &);

MakeDomain make_adr, make_eadr, make_disk, make_ordered_disk;

std::unique_ptr<Domain> make_domain(std::string_view name, PendingStores &pending)
{
    static constexpr std::pair<std::string_view, MakeDomain *> DOMAINS[] = {
        {"adr", make_adr},                   // cache_line_domain.cpp
        {"eadr", make_eadr},                 // cache_line_domain.cpp
        {"disk", make_disk},                 // sector_domain.cpp
        {"ordered disk", make_ordered_disk}, // sector_domain.cpp
    };
    for (const auto &[known, make] : DOMAINS)
        if (known == name)
            return make(pending);
    throw Error("there is no domain " + std::string(name) + ". See --domain in the help.");
}

} // namespace crashline
