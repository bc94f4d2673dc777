#include "trace_builder.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace crashline
{

TraceBuilder::TraceBuilder(const TraceBuilderSettings &settings, Heartbeat heartbeat)
    : pool_paths_(settings.pool_paths), heartbeat_(std::move(heartbeat))
{
    if (!settings.image_path.empty() && !pool_paths_.empty() && !settings.follows_files)
        image_.emplace(settings.image_path, pool_paths_.size(), "a scratch copy of the pool");
    if (!settings.trace_path.empty())
        writer_.emplace(settings.trace_path, settings.trace_label, settings.pools,
                        settings.follows_files);
    for (size_t number = 0; number < settings.pools.size(); number++)
        if (settings.pools[number].existed && !settings.follows_files)
            copy_initial_image(number, settings.pools[number].bytes);
}

void TraceBuilder::copy_initial_image(size_t number, uint64_t bytes)
{
    const File pool(pool_paths_[number], O_RDONLY, "the pool " + pool_paths_[number]);
    if (image_) {
        image_->pools()[number].resize(bytes);
        image_->set_existing(image_->existing() | pool_bit(number));
    }
    each_data_page(pool, bytes, heartbeat_, [&](uint64_t offset, Bytes page) {
        if (image_)
            image_->pools()[number].write(offset, page);
        add_initial_data(pool_start(number) + offset, page);
    });
}

void TraceBuilder::verify() const
{
    const Image &image = image_.value();
    if (image.existing() == 0)
        throw Error("there is no pool " + pool_paths_.at(0) +
                    " after the workload. Check --pool, and have the workload keep the file.");
    for (size_t number = 0; number < pool_paths_.size(); number++)
        if ((image.existing() & pool_bit(number)) || access(pool_paths_[number].c_str(), F_OK) == 0)
            verify(image, number);
}

void TraceBuilder::verify(const Image &image, size_t number) const
{
    const File pool(pool_paths_[number], O_RDONLY, "the pool " + pool_paths_[number]);
    const PoolImage &expected = image.pools()[number];
    const auto offset = pool.size() == expected.size() ? expected.first_difference(pool, heartbeat_)
                                                       : std::min(pool.size(), expected.size());
    if (offset)
        throw Error("the recorded stores do not add up to the final pool: they first differ at "
                    "offset " +
                    std::to_string(*offset) + " (" + hex(*offset) + ") of " + pool_paths_[number] +
                    ". Something that cannot be recorded wrote there, such as a process outside "
                    "the workload. Keep such writers away from the pool.");
}

void TraceBuilder::finish(std::string_view info, const std::optional<FileTable> &table)
{
    if (writer_)
        writer_->finish(info, table);
}

} // namespace crashline
