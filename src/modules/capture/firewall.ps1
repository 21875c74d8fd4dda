$ErrorActionPreference = 'Stop';
$rule = Get-NetFirewallRule -Name 'RULE' -ErrorAction SilentlyContinue;
$found = @{ is_on = -not (Get-NetFirewallProfile -PolicyStore ActiveStore | Where-Object { [string]$_.Enabled -ne 'True' }) };
if ($rule) { $found.rule = @{
    allows = [string]$rule.Enabled -eq 'True' -and [string]$rule.Action -eq 'Allow' -and [string]$rule.Direction -eq 'Inbound';
    ports = @(($rule | Get-NetFirewallPortFilter).LocalPort | ForEach-Object { [string]$_ });
    sources = @(($rule | Get-NetFirewallAddressFilter).RemoteAddress | ForEach-Object { [string]$_ })
} };
ConvertTo-Json -Compress -Depth 3 $found
