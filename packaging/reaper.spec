# packaging/build defines the macros that start with reaper_, and has staged and stripped the files.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: orphan-reaper
Version: %{reaper_version}
Release: 1
Summary: %{reaper_summary}
License: MIT
Group: System/Daemons
Packager: %{reaper_maintainer}

%description
%(cat '%{reaper_description}')

%prep

%build

%install
cp -a '%{reaper_tree}/.' '%{buildroot}'

# Nothing is started or enabled on installation: the operator audits first.
%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl --no-reload disable --now reaper-sweep.timer reaper-sweep.service reaper.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  [ "$1" = 0 ] || systemctl try-restart reaper.service || :
fi

%files
%dir /etc/reaper
%config(noreplace) /etc/reaper/config.toml
/usr/bin/reaper
/usr/lib/systemd/catalog/reaper.catalog
/usr/lib/systemd/system/reaper*
/usr/lib/systemd/user/reaper.service
/usr/share/bash-completion/completions/reaper
/usr/share/fish/vendor_completions.d/reaper.fish
/usr/share/zsh/site-functions/_reaper
%dir /usr/share/doc/%{name}
%license /usr/share/doc/%{name}/LICENSE
%doc /usr/share/doc/%{name}/*.json
%doc /usr/share/doc/%{name}/*.yml
%doc /usr/share/doc/%{name}/schemas
%doc /usr/share/man/man1/reaper*

%changelog
* %{reaper_date} %{reaper_maintainer} - %{version}-1
- Release %{version}.
