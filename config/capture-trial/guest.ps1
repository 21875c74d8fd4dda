# The guest's half of the native trial in docs/capture.md. It changes nothing.
# Run it in the relay's folder while `keystile serve` is running, as the Actor's user.
param(
    [string]$Keystile = 'C:\Program Files\Keystile\keystile.exe',
    [int]$Port = 7452,
    [string]$Source = '10.0.2.2'
)

$script:failures = 0
function Test-Step([string]$Name, [scriptblock]$Holds) {
    $ErrorActionPreference = 'Stop'
    $passed = try { (& $Holds) -eq $true } catch { $false }
    if (-not $passed) { $script:failures++ }
    '{0}  {1}' -f $(if ($passed) { 'pass' } else { 'FAIL' }), $Name
}

$binding = Get-Content -Raw -LiteralPath binding.json | ConvertFrom-Json

Test-Step 'the policy loads' { & $Keystile check | Out-Null; $LASTEXITCODE -eq 0 }
Test-Step 'the Actor matches its pin' { & $Keystile pin --check actor | Out-Null; $LASTEXITCODE -eq 0 }
Test-Step 'the Actor has the bound capture' {
    (& $Keystile capture list --json | ConvertFrom-Json).id -contains $binding.captureRunId
}
Test-Step 'the link is listening, so the VM check has passed' {
    $listener = Get-NetTCPConnection -State Listen -LocalPort $Port
    (Get-Process -Id $listener.OwningProcess).Path -eq $Keystile
}
Test-Step 'no group of all users can read the secret' {
    $everyone = 'S-1-1-0', 'S-1-5-11', 'S-1-5-32-545'
    $rules = (Get-Acl -LiteralPath link.key).GetAccessRules($true, $true, [Security.Principal.SecurityIdentifier])
    -not ($rules | Where-Object { $_.AccessControlType -eq 'Allow' -and $everyone -contains $_.IdentityReference.Value })
}
Test-Step 'the firewall is on, and blocks by default' {
    $profiles = Get-NetFirewallProfile -PolicyStore ActiveStore
    -not ($profiles | Where-Object { $_.Enabled -ne 'True' -or $_.DefaultInboundAction -ne 'Block' })
}
Test-Step 'the rule admits only the host, to this port' {
    $rule = Get-NetFirewallRule -Name keystile-capture
    $rule.Enabled -eq 'True' -and
    "$(($rule | Get-NetFirewallAddressFilter).RemoteAddress)" -eq $Source -and
    "$(($rule | Get-NetFirewallPortFilter).LocalPort)" -eq "$Port"
}
Test-Step 'no other inbound rule names this program or port' {
    $byProgram = Get-NetFirewallApplicationFilter | Where-Object Program -eq $Keystile | Get-NetFirewallRule
    $byPort = Get-NetFirewallPortFilter | Where-Object LocalPort -contains "$Port" | Get-NetFirewallRule
    $inbound = @($byProgram) + @($byPort) | Where-Object { $_.Enabled -eq 'True' -and $_.Direction -eq 'Inbound' }
    -not ($inbound | Where-Object Name -ne 'keystile-capture')
}

exit [int]($script:failures -gt 0)
