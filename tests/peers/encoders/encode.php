<?php
// Prints $SECRET as PHP's encoders write it, with a NUL after each spelling.
$secret = getenv('SECRET');
$padding = str_repeat('-', 41);
foreach ([
    json_encode($secret),
    json_encode($secret, JSON_HEX_TAG | JSON_HEX_AMP | JSON_HEX_APOS | JSON_HEX_QUOT),
    urlencode($secret),
    rawurlencode($secret),
    htmlspecialchars($secret),
    addslashes($secret),
    var_export($secret, true),
    chunk_split(base64_encode($padding . $secret . $padding)),
    bin2hex($secret),
] as $spelling) {
    echo $spelling, "\0";
}
