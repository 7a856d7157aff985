#include <array>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/os/windows/calls.h"

namespace suri::os {
namespace {

/// Room for a structure of Windows' that ends in one security identifier.
template <class Head>
struct WithSid {
  Head head;
  std::array<std::byte, sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE> rest;
};

bool find_user(WithSid<TOKEN_USER>& user) {
  HANDLE opened = nullptr;
  if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened)) return false;
  const Handle token(opened);
  DWORD size = 0;
  return GetTokenInformation(opened, TokenUser, &user, sizeof user, &size);
}

/// Administrators own what any of them makes with raised rights, and can take any file anyway.
bool is_owned_by(HANDLE file, PSID user) {
  WithSid<SECURITY_DESCRIPTOR> descriptor{};
  DWORD size = 0;
  PSID owner = nullptr;
  BOOL is_default = FALSE;
  return GetKernelObjectSecurity(file, OWNER_SECURITY_INFORMATION, &descriptor, sizeof descriptor,
                                 &size) &&
         GetSecurityDescriptorOwner(&descriptor, &owner, &is_default) && owner != nullptr &&
         (EqualSid(owner, user) || IsWellKnownSid(owner, WinBuiltinAdministratorsSid));
}

/// Unlike `SetSecurityInfo`, this does not go through all the files of a folder.
bool allow_only(HANDLE file, PSID user, bool is_folder) {
  const DWORD passed_on = is_folder ? OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE : 0;
  WithSid<ACL> list{};
  SECURITY_DESCRIPTOR descriptor{};
  return InitializeAcl(&list.head, sizeof list, ACL_REVISION) &&
         AddAccessAllowedAceEx(&list.head, ACL_REVISION, passed_on, FILE_ALL_ACCESS, user) &&
         InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION) &&
         SetSecurityDescriptorDacl(&descriptor, TRUE, &list.head, FALSE) &&
         SetSecurityDescriptorControl(&descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED) &&
         SetKernelObjectSecurity(file, DACL_SECURITY_INFORMATION, &descriptor);
}

bool lacks_access_lists(HANDLE file) {
  DWORD features = 0;
  return GetVolumeInformationByHandleW(file, nullptr, 0, nullptr, nullptr, &features, nullptr, 0) &&
         (features & FILE_PERSISTENT_ACLS) == 0;
}

}  // namespace

void restrict_to_owner(const Path& path) {
  const std::string name = to_text(path);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot make {} private: {}", name, last_error().message());
  };
  const bool is_folder = os::is_directory(path);
  WithSid<TOKEN_USER> user{};
  check(find_user(user));
  const Handle file = open_handle(path, FILE_READ_ATTRIBUTES | READ_CONTROL | WRITE_DAC,
                                  FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT);
  check(file != nullptr);
  if (lacks_access_lists(file.get())) {
    fail("cannot make {} private: its file system has no access lists", name);
  }
  // Whoever owns it could open it up again.
  if (!is_owned_by(file.get(), user.head.User.Sid)) fail("{} belongs to another user", name);
  check(allow_only(file.get(), user.head.User.Sid, is_folder));
}

}  // namespace suri::os
