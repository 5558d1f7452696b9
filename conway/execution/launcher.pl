# Usage: launcher.pl PRCTL SOCKET PORT...
# The first process of a sandbox. It runs each command that Conway sends to its stdin, a socket, and answers "+" when
# the command begins and its exit code when no process of it is left. Meanwhile it passes connections to the PORTs on to
# the proxy's SOCKET. When stdin closes, however Conway ended, it exits, and the kernel then ends all in the sandbox.
# It is Perl, with no modules, because that starts in a millisecond and is part of Debian's base system.
my ($prctl, $proxy_path, @ports) = @ARGV;
my ($UNIX, $INET, $STREAM, $GET_DUMPABLE, $SET_DUMPABLE, $F_SETFL, $WNOHANG) = (1, 2, 1, 3, 4, 4, 1);

# No command can signal process 1, and none can trace it or open its files once it is not dumpable.
$$ == 1 or die "the launcher is not in a sandbox of its own\n";
syscall(0 + $prctl, $SET_DUMPABLE, 0, 0, 0, 0) == 0 && syscall(0 + $prctl, $GET_DUMPABLE, 0, 0, 0, 0) == 0
    or die "prctl: $!\n";
setpgrp;  # or `kill 0` would reach bubblewrap
$SIG{CHLD} = sub { };  # it interrupts select

open(my $conway, '+<&=', 0) or die "stdin: $!\n";
my @listeners = map { listener($_) } @ports;
my $as_built = surroundings();
while (1) {
    my @command = split /\0/, receive(unpack 'N', receive(4)), -1;
    exit if surroundings() ne $as_built;
    my $status = follow(start(@command));
    do { kill 'KILL', -1 } until wait == -1;
    syswrite $conway, ($status & 127 ? 128 + ($status & 127) : $status >> 8) . "\n" or exit;
}

# All that a command could leave behind outside its files, and the mounts: one moves or falls off when its file is
# moved or replaced on the host, which would uncover what it hides.
sub surroundings {
    local $/;
    my @names = qw(self/mountinfo self/limits net/dev sysvipc/shm sysvipc/msg sysvipc/sem);
    my @values = (getpriority(0, 0), (stat STDOUT)[2], (stat STDERR)[2]);
    return join "\0", @values, map { my $file; open($file, '<', "/proc/$_") ? <$file> : "$!" } @names;
}

sub receive {
    my ($size, $data) = (shift, '');
    sysread $conway, $data, $size - length $data, length $data or exit while length $data < $size;
    return $data;
}

sub start {
    my $child = fork // die "fork: $!\n";
    return $child if $child;
    syswrite $conway, '+' or exit;
    close $_ for $conway, *STDIN;
    open(STDIN, '<', '/dev/null') && fileno(STDIN) == 0 or exit 126;
    fcntl $_, $F_SETFL, 0 for *STDOUT, *STDERR;  # the last command may have left them non-blocking
    exec { $_[0] } @_;
    print STDERR "$_[0]: $!\n";
    exit 127;
}

sub follow {
    my ($command, $watched) = (shift, '');
    vec($watched, fileno $_, 1) = 1 for $conway, @listeners;
    while (1) {
        while ((my $ended = waitpid -1, $WNOHANG) > 0) { return $? if $ended == $command }
        next if select(my $ready = $watched, undef, undef, 0.02) <= 0;  # a signal just before it would be missed
        exit if vec $ready, 0, 1;
        relay($_) for grep { vec $ready, fileno $_, 1 } @listeners;
    }
}

sub listener {
    my $port = shift;
    socket(my $listener, $INET, $STREAM, 0) or die "socket: $!\n";
    bind($listener, pack('S n C4 x8', $INET, $port, 127, 0, 0, 1)) && listen($listener, 256) or die "port $port: $!\n";
    return $listener;
}

sub relay {
    accept my $client, shift or return;
    return if fork // 1;
    close $_ for $conway, *STDIN, *STDOUT, *STDERR, @listeners;
    $SIG{CHLD} = 'IGNORE';
    setsockopt $client, 6, 1, 1;  # TCP_NODELAY
    socket(my $proxy, $UNIX, $STREAM, 0) or exit;
    connect($proxy, pack('S Z108', $UNIX, $proxy_path)) or exit;
    my ($from, $to) = fork ? ($client, $proxy) : ($proxy, $client);
    while (sysread $from, my $data, 65536) {
        substr($data, 0, syswrite($to, $data) // exit) = '' while length $data;
    }
    shutdown $to, 1;
    exit;
}
