/** Network namespaces on one bridge, with fault injection. This process acts as the operator's machine. */
import { execFile, execFileSync, spawn } from 'node:child_process'
import { mkdirSync, openSync, readFileSync, symlinkSync } from 'node:fs'
import { dirname } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const OPERATOR_ADDRESS = '10.0.0.100'
const DIRECTORIES = ['/etc/chainmesh', '/var/lib/chainmesh']

function runIp(line) {
  execFileSync('ip', line.split(' '))
}

export function createMachines(machineCount) {
  if (process.pid !== 1)
    throw new Error(
      `expected PID 1, got ${process.pid}: this changes the network and mounts, so run scripts/namespaces.js`
    )
  // A tmpfs for the namespace names and all files.
  execFileSync('mount', ['-t', 'tmpfs', 'chainmesh', '/run'])
  mkdirSync('/run/bin')
  symlinkSync(fileURLToPath(new URL('../../bin/chainmesh.js', import.meta.url)), '/run/bin/chainmesh')
  runIp('link add name switch type bridge')
  runIp(`address add ${OPERATOR_ADDRESS}/24 dev switch`)
  runIp('link set dev switch up')
  return Array.from({ length: machineCount }, (_, index) => new Machine(index + 1))
}

class Machine {
  #root

  constructor(number) {
    const name = (this.name = `machine${number}`)
    this.address = `10.0.0.${number}`
    this.#root = `/run/${name}`
    for (const directory of DIRECTORIES) mkdirSync(this.#root + directory, { recursive: true })
    runIp(`netns add ${name}`)
    runIp(`link add name port${number} type veth peer name eth0 netns ${name}`)
    runIp(`link set dev port${number} master switch up`)
    runIp(`-n ${name} address add ${this.address}/24 dev eth0`)
    // Disables segmentation offload, or one dropped packet would contain dozens of segments.
    runIp(`-n ${name} link set dev eth0 gso_max_segs 1 up`)
    runIp(`-n ${name} link set dev lo up`)
  }

  readFile(file) {
    return readFileSync(this.#root + file, 'utf8')
  }

  /** Runs shell commands, and parses the `name  value` lines of their output into an object. */
  async run(script, variables) {
    const { stdout } = await promisify(execFile)(...this.#createShellCommand(script, variables))
    return Object.fromEntries([...stdout.matchAll(/^(\S+) +(.*)$/gm)].map(match => match.slice(1)))
  }

  /** Starts a service, whose output goes to `/<name>.log`. */
  start(name, command) {
    const log = openSync(`${this.#root}/${name}.log`, 'w')
    const [program, args, options] = this.#createShellCommand(`exec ${command}`)
    return spawn(program, args, { ...options, stdio: ['ignore', log, log] })
  }

  runNft(input, ...args) {
    return execFileSync('ip', ['netns', 'exec', this.name, 'nft', ...args, '-f', '-'], { input, encoding: 'utf8' })
  }

  /** Adds the nftables table `name`, which drops inbound packets that satisfy `match`, except the operator's. */
  dropPackets(name, match) {
    this.runNft(`table ip ${name} {
      chain arriving {
        type filter hook prerouting priority raw;
        iif eth0 ip saddr != ${OPERATOR_ADDRESS} ${match} counter drop
      }
    }`)
  }

  getDropCount(name) {
    return Number(/counter packets (\d+)/.exec(this.runNft(`list table ip ${name}`))[1])
  }

  removeFault(name) {
    this.runNft(`delete table ip ${name}`)
  }

  /** Maps the manual's directories to this machine's root. */
  #createShellCommand(script, variables) {
    const localScript = DIRECTORIES.reduce(
      (text, directory) => text.replaceAll(directory, this.#root + directory),
      script
    )
    const env = {
      PATH: `/run/bin:${dirname(process.execPath)}:${process.env.PATH}`,
      HOME: this.#root,
      ADDRESS: this.address,
      ...variables
    }
    return ['ip', ['netns', 'exec', this.name, 'sh', '-euc', localScript], { env, cwd: this.#root }]
  }
}
