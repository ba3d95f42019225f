// Downloads files into the cache. A file appears in its snapshot only once it is whole and has its hash.
#pragma once

#include <string>

#include "trainer/hub/cache.h"

namespace trainer::hub {

// Downloads several files at a time. It goes on from partial files, and waits for any other process that is
// downloading the same file.
void download_files(const Settings& settings, const Repository& repository, const RepositoryCache& cache,
                    const std::string& commit, const Listing& wanted);

}  // namespace trainer::hub
