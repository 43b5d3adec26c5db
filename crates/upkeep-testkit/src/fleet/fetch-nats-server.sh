#!/bin/sh
# Writes Debian sid's nats-server to the path $1. The package comes from the mirror that this machine
# uses, and apt checks it against the archive's signature. Nothing is installed, and the machine's
# own package lists are not touched.
set -eu

program=$1
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# A source of the main archive has the codename of this system as a suite.
codename=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" | head -n 1)
if [ -z "$mirror" ] || [ ! -f "$keyring" ]; then
  echo "this machine does not use a Debian mirror" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache none
echo "deb [signed-by=$keyring] $mirror sid main" > sid.list

cat > apt.conf <<END
Dir::Etc::SourceList "$work/sid.list";
Dir::Etc::SourceParts "$work/none";
Dir::State::Lists "$work/lists";
Dir::Cache "$work/cache";
APT::Sandbox::User "$(id -un)";
Acquire::AllowInsecureRepositories "false";
APT::Get::AllowUnauthenticated "false";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
// These hooks are about the machine's own lists.
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END

apt-get --config-file apt.conf update --error-on=any
apt-get --config-file apt.conf download nats-server/sid
dpkg-deb --extract nats-server_*.deb package
cp package/usr/*bin/nats-server "$program.new"
mv "$program.new" "$program"
