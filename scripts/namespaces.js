// Runs docs/operating/deployment.md on six network namespaces, and tests them with packet loss and a partition. The
// scenario has its own network, mount and PID namespaces, so the kernel removes its resources when it exits.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'

if (process.getuid() !== 0) {
  console.error('error: creating network namespaces requires root')
  process.exit(1)
}

const scenarioPath = fileURLToPath(new URL('namespaces/scenario.js', import.meta.url))
const child = spawn(
  'unshare',
  ['--net', '--mount', '--pid', '--mount-proc', '--fork', '--kill-child', process.execPath, scenarioPath],
  { stdio: 'inherit' }
)
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => child.kill('SIGKILL'))
const [code] = await once(child, 'exit')
process.exitCode = code ?? 1
