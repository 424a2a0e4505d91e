# A runner in Perl: drover run --runner 'perl square.pl' --range 1-5
use strict;
use JSON::PP;

open my $requests, '<&=', 3 or die $!;
open my $replies, '>&=', 4 or die $!;
$_->autoflush for $replies, \*STDOUT;

while (my $line = <$requests>) {
    my $request = decode_json $line;
    my $reply =
          exists $request->{setup}       ? { ready  => JSON::PP::true }
        : $request->{input} =~ /^-?\d+$/ ? { result => $request->{input}**2 }
        :                                  { error  => "$request->{input} is not a whole number" };
    print $replies encode_json({ %$reply, task => $request->{task} }), "\n";
}
