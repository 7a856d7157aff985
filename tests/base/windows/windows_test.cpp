#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "base/mapping.h"
#include "base/os/fault_guard.h"
#include "base/os/windows/calls.h"
#include "base/os/windows/processors.h"
#include "base/os/windows/urls.h"
#include "base/scratch_folder.h"

namespace suri::os {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::ThrowsMessage;

TEST(LongPaths, AreTidyAndHaveThePrefix) {
  EXPECT_EQ(long_path("C:/a/../b/./c"), LR"(\\?\C:\b\c)");
  EXPECT_EQ(long_path(R"(\\server\share\a)"), LR"(\\?\UNC\server\share\a)");
  EXPECT_EQ(long_path(R"(\\?\C:\a)"), LR"(\\?\C:\a)");
  EXPECT_TRUE(is_device("nul"));
  EXPECT_TRUE(is_device(R"(\\.\pipe\a)"));
  EXPECT_FALSE(is_device(R"(\\.\C:\a)"));
}

class Sharing : public ScratchFolder {
 protected:
  /// As most programs open a file: it cannot be deleted or renamed meanwhile.
  Handle hold() const {
    return open_handle(target_, GENERIC_READ, 0, OPEN_EXISTING, FILE_SHARE_READ);
  }
};

TEST_F(Sharing, AFileThatIsHeldBrieflyIsWaitedFor) {
  write(target_, "old");
  const std::jthread scanner([held = hold()]() mutable {
    std::this_thread::sleep_for(50ms);
    held.reset();
  });
  write(target_, "new");
  EXPECT_EQ(contents(target_), "new");
  EXPECT_EQ(files(), 1);
}

TEST_F(Sharing, AFileThatStaysHeldIsKeptAndSoIsTheResult) {
  write(target_, "old");
  const Handle held = hold();
  EXPECT_THAT([&] { write(target_, "new"); },
              ThrowsMessage<Error>(HasSubstr("another program is using it; the result is in")));
  ASSERT_EQ(files(), 2);
  for (const Path& path : list_folder(folder_)) {
    EXPECT_EQ(contents(path), path == target_ ? "old" : "new");
  }
}

TEST_F(Sharing, AWriteToAMappedFileIsNoticed) {
  write(target_, "old");
  const Mapping file = Mapping::of_file(target_);
  ASSERT_TRUE(write_all(open_handle(target_, GENERIC_WRITE).get(), "new"));
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(Sharing, AReadOnlyFileIsRefusedAsAnOutputButCanBeRemoved) {
  write(target_, "old");
  ASSERT_TRUE(SetFileAttributesW(long_path(target_).c_str(), FILE_ATTRIBUTE_READONLY));
  EXPECT_THAT([&] { check_output(target_); }, ThrowsMessage<Error>(HasSubstr("read-only")));
  os::remove(target_);
  EXPECT_EQ(files(), 0);
}

/// Windows lets nobody cut a mapped file short, so the handler is told of a failed disk directly.
TEST_F(Sharing, AMappedFileThatLostAPageReadsAsZeros) {
  constexpr size_t kBytes = 3 << 20;
  write(target_, std::string(kBytes, 'a'));
  const Mapping file = Mapping::of_file(target_);
  const std::array<ULONG_PTR, 2> detail = {EXCEPTION_READ_FAULT,
                                           reinterpret_cast<ULONG_PTR>(file.data())};
  RaiseException(EXCEPTION_IN_PAGE_ERROR, 0, detail.size(), detail.data());
  EXPECT_EQ(file.bytes().front(), std::byte{});
  EXPECT_EQ(file.bytes().back(), std::byte{});
  EXPECT_THAT([&] { file.check_unchanged(); }, ThrowsMessage<Error>(HasSubstr("unreadable")));
  EXPECT_FALSE(FaultGuard::absorb(file.data() + kBytes));
}

/// Whether each entry of its access list is for everyone.
std::vector<bool> entries_for_everyone(const Path& path) {
  alignas(void*) std::array<std::byte, 4096> descriptor{};
  DWORD size = 0;
  BOOL has_list = FALSE;
  BOOL is_default = FALSE;
  ACL* list = nullptr;
  EXPECT_TRUE(GetFileSecurityW(long_path(path).c_str(), DACL_SECURITY_INFORMATION,
                               descriptor.data(), descriptor.size(), &size) &&
              GetSecurityDescriptorDacl(descriptor.data(), &has_list, &list, &is_default));
  std::vector<bool> found;
  for (void* entry = nullptr; list != nullptr && GetAce(list, found.size(), &entry);) {
    found.push_back(
        IsWellKnownSid(&static_cast<ACCESS_ALLOWED_ACE*>(entry)->SidStart, WinWorldSid));
  }
  return found;
}

TEST_F(Sharing, WhatIsRestrictedToItsOwnerIsClosedToEveryoneElse) {
  write(target_, "secret");
  const Handle held = hold();
  for (const Path& path : {target_, folder_}) {
    // A null list lets everyone in.
    SECURITY_DESCRIPTOR open{.Revision = SECURITY_DESCRIPTOR_REVISION, .Control = SE_DACL_PRESENT};
    ASSERT_TRUE(SetFileSecurityW(long_path(path).c_str(), DACL_SECURITY_INFORMATION, &open));
    restrict_to_owner(path);
    EXPECT_THAT(entries_for_everyone(path), AllOf(Not(IsEmpty()), Each(false)));
  }
  EXPECT_EQ(contents(target_), "secret");
  EXPECT_THAT([&] { restrict_to_owner(folder_ / "absent"); },
              ThrowsMessage<Error>(HasSubstr("absent private")));
}

TEST(Zeros, AreCommittedOnlyWhereAsked) {
  constexpr size_t kPart = 1 << 16;
  const Mapping memory = Mapping::of_reserved_zeros(3 * kPart);
  memory.commit(kPart, kPart);
  const auto is_committed = [&](size_t at) {
    MEMORY_BASIC_INFORMATION region{};
    VirtualQuery(memory.data() + at, &region, sizeof region);
    return region.State == MEM_COMMIT;
  };
  EXPECT_FALSE(is_committed(kPart - 1));
  EXPECT_TRUE(is_committed(kPart));
  EXPECT_FALSE(is_committed(2 * kPart));
  EXPECT_THROW(Mapping::of_zeros(size_t{1} << 60), Error);
}

TEST(Pipes, AreWaitedForAndEndWhenTheWriterCloses) {
  const Path name = to_path(format(R"(\\.\pipe\suri-{})", process_id()));
  Handle writer(CreateNamedPipeW(name.c_str(), PIPE_ACCESS_OUTBOUND, 0, 1, 64, 64, 0, nullptr));
  EXPECT_THROW(File::open_regular(name), Error);
  const File reader = File::open(name);
  EXPECT_FALSE(reader.is_ready_within(5ms));
  ASSERT_TRUE(write_all(writer.get(), "a\r\n\x1a"));
  EXPECT_TRUE(reader.is_ready_within(0ms));
  std::array<char, 8> buffer{};
  EXPECT_EQ(reader.read(buffer), "a\r\n\x1a");
  writer.reset();
  EXPECT_TRUE(reader.is_ready_within(0ms));
  EXPECT_EQ(reader.read(buffer), "");
}

TEST(Streams, AreWrittenInPlace) {
  for (const char* name : {"NUL", "/dev/null", path_of(Stream::output)}) {
    EXPECT_TRUE(OutputFile(name).is_stream()) << name;
  }
}

TEST(Groups, EachGetsATeamEvenWithinOneNode) {
  // Two groups of 24 cores with two hardware threads each, and then 16 cores on another node.
  std::vector<Processor> processors;
  for (int group = 0; group < 3; ++group) {
    for (int place = 0; place < (group < 2 ? 48 : 32); ++place) {
      const int cpu = group * kGroupProcessors + place;
      processors.push_back({cpu, cpu / 2, group / 2});
    }
  }
  EXPECT_EQ(count_cores(processors), 64);
  const std::vector<NodeTeam> teams = teams_among(processors, 32);
  ASSERT_EQ(teams.size(), 3);
  EXPECT_EQ(teams[0].end_thread, 12);
  EXPECT_EQ(teams[1].end_thread, 24);
  EXPECT_EQ(teams[1].cpus.front(), 64);
  EXPECT_EQ(teams[1].distances, (std::vector{0, 0, 1}));
  EXPECT_EQ(teams[2].end_thread, 32);
  EXPECT_EQ(teams[2].node, 1);
  EXPECT_TRUE(teams_among(processors, 1).empty());
}

TEST(Urls, AreTakenApart) {
  const Url url = Url::parse("HTTPS://me:p%40ss@Hub.example:8443/a b/é%2F?x=1#part").value();
  EXPECT_EQ(url.scheme, "https");
  EXPECT_EQ(url.credentials, "me:p@ss");
  EXPECT_EQ(url.host, "hub.example");
  EXPECT_EQ(url.port, 8443);
  EXPECT_EQ(url.target, "/a%20b/%C3%A9%2F?x=1");
  EXPECT_EQ(Url::parse("http://[::1]?x").value().host, "[::1]");
  for (const char* bad : {"hub.example", "http:///a", "http://a:99999", "http://a\\b"}) {
    EXPECT_FALSE(Url::parse(bad)) << bad;
  }
}

TEST(Urls, AreResolvedAsInRfc3986) {
  constexpr std::string_view kBase = "http://a/b/c/d;p?q";
  EXPECT_EQ(resolve_url(kBase, "g:h"), "g:h");
  EXPECT_EQ(resolve_url(kBase, "g"), "http://a/b/c/g");
  EXPECT_EQ(resolve_url(kBase, "/g"), "http://a/g");
  EXPECT_EQ(resolve_url(kBase, "//g"), "http://g");
  EXPECT_EQ(resolve_url(kBase, "?y"), "http://a/b/c/d;p?y");
  EXPECT_EQ(resolve_url("http://a", "g"), "http://a/g");
}

TEST(Proxies, ComeFromTheEnvironment) {
  set_environment_variable("https_proxy", "proxy.example:3128");
  set_environment_variable("no_proxy", "localhost, .inner.example");
  const auto proxy_of = [](std::string_view url) {
    return proxy_from_environment(Url::parse(url).value());
  };
  EXPECT_EQ(proxy_of("https://hub.example"), "http://proxy.example:3128");
  EXPECT_EQ(proxy_of("https://winner.example"), "http://proxy.example:3128");
  EXPECT_EQ(proxy_of("https://hub.inner.example"), "");
  EXPECT_EQ(proxy_of("https://LOCALHOST:1"), "");
}

}  // namespace
}  // namespace suri::os
