# `vagrant up` sets up a Debian 12 guest and runs the tests there as the plain user `vagrant`.
CHECKOUT = "/home/vagrant/policyfs"

Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"

  # A copy, so that the guest's .venv and .tools never mix with the host's.
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.synced_folder ".", CHECKOUT, type: "rsync",
    rsync__args: ["--archive", "--delete"],
    rsync__exclude: [".venv/", ".tools/", ".*_cache/", "__pycache__/"]

  ["virtualbox", "libvirt"].each do |name|
    config.vm.provider name do |provider|
      provider.cpus = 2
      provider.memory = 4096
    end
  end

  config.vm.provision "setup", type: "shell", privileged: false,
    inline: "cd #{CHECKOUT} && mount_helpers/setup test"
  config.vm.provision "test", type: "shell", privileged: false,
    inline: "cd #{CHECKOUT} && .venv/bin/pytest -n 2"
end
