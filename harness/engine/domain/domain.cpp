#include "domain.hpp"

#include <map>

namespace crashline
{

namespace
{

std::map<std::string_view, MakeDomain *> &known_domains()
{
    static std::map<std::string_view, MakeDomain *> domains;
    return domains;
}

} // namespace

DomainName::DomainName(std::string_view name, MakeDomain *make) noexcept
{
    known_domains()[name] = make;
}

std::unique_ptr<Domain> make_domain(std::string_view name, PendingStores &pending)
{
    const auto found = known_domains().find(name);
    if (found == known_domains().end())
        throw Error("there is no domain " + std::string(name) + ". See --domain in the help.");
    std::unique_ptr<Domain> domain = found->second(pending);
    const uint64_t unit = domain->traits().line_bytes;
    if (unit != LINE_BYTES && unit != SECTOR_BYTES)
        throw std::logic_error("the search knows only cache lines and sectors");
    return domain;
}

} // namespace crashline
