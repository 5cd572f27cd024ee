/** Runs the code blocks of docs/operating/deployment.md, each found by the label after its language. */
import { randomUUID } from 'node:crypto'
import { readFileSync } from 'node:fs'

const page = readFileSync(new URL('../../docs/operating/deployment.md', import.meta.url), 'utf8')
/** Replaces the interactive prompt. */
const passphrase = { CHAINMESH_PASSPHRASE: randomUUID() }

function readCodeBlock(label) {
  const match = new RegExp(`^\`\`\`\\w+ ${label}\\n(.*?)^\`\`\``, 'ms').exec(page)
  if (match === null) throw new Error(`the manual has no block labelled ${label}`)
  return match[1]
}

async function runBlock(machines, label, variables) {
  return Promise.all(machines.map(async machine => machine.run(readCodeBlock(label), variables)))
}

/** Starts the services, and resolves with the network hash. `onExit` is called for any service that exits. */
export async function deployNetwork(machines, onExit) {
  const [first, second, , fourth] = machines
  for (const machine of machines) machine.runNft(readCodeBlock('firewall'))
  const ids = await runBlock([first, fourth], 'bootstrap-config')
  await runBlock(machines, 'node-config', { BOOTSTRAP_1: ids[0].peerId, BOOTSTRAP_4: ids[1].peerId })
  const keys = await runBlock([second, fourth], 'authority')
  const [{ network }] = await runBlock([first], 'init', {
    AUTHORITY_2: keys[0].authority,
    AUTHORITY_4: keys[1].authority,
    ...passphrase
  })
  await runBlock(machines, 'network', { NETWORK: network })
  await runBlock([first, second, fourth], 'propose')

  const [, command] = /^ExecStart=(.*)$/m.exec(readCodeBlock('service'))
  for (const [service, hosts] of [
    ['bootstrap', [first, fourth]],
    ['node', machines]
  ]) {
    for (const machine of hosts)
      machine.start(service, command.replaceAll('%i', service)).on('exit', () => onExit(machine, service))
  }
  return network
}

export async function getStatus(machine) {
  return machine.run(readCodeBlock('status'))
}

export async function sendPayment(machine, address) {
  return machine.run(readCodeBlock('send'), { RECIPIENT: address, ...passphrase })
}
