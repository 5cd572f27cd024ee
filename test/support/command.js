/** Runs the real `chainmesh` command in processes that end with the test. */
import { execFileSync, spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'

export const CHAINMESH = fileURLToPath(new URL('../../bin/chainmesh.js', import.meta.url))
export const ANY_PORT_ADDRESS = '/ip4/127.0.0.1/tcp/0'

/** A test's own directory, which is also the home and temporary directory of the processes that it starts. */
export class Sandbox {
  #commands = []

  constructor(t) {
    this.directory = mkdtempSync(join(tmpdir(), 'chainmesh-test-'))
    t.teardown(async () => {
      await Promise.all(this.#commands.map(async command => command.stop('SIGKILL')))
      rmSync(this.directory, { recursive: true, force: true, maxRetries: 10 })
    })
  }

  resolvePath(...names) {
    return join(this.directory, ...names)
  }

  /** `shell` runs first, in the same process, to set its limits or redirect its output. */
  start(args, { env, program = CHAINMESH, shell } = {}) {
    const [file, ...argv] = [
      ...(shell === undefined ? [] : ['sh', '-c', `${shell}; exec "$@"`, 'sh']),
      process.execPath,
      program,
      ...args
    ]
    const command = new Command(
      spawn(file, argv, {
        cwd: this.directory,
        env: { PATH: process.env.PATH, HOME: this.directory, TMPDIR: this.directory, ...env },
        stdio: ['ignore', 'pipe', 'pipe']
      })
    )
    this.#commands.push(command)
    return command
  }

  /** Resolves with `{ code, signal, stdout, stderr }`. */
  async run(args, options) {
    return this.start(args, options).ended
  }

  /** The result of a command that must succeed. */
  async runJson(args, options) {
    const { code, stdout, stderr } = await this.run([...args, '--json'], options)
    if (code !== 0) throw new Error(`chainmesh ${args.join(' ')} exited with ${code}: ${stderr}`)
    return JSON.parse(stdout)
  }

  /** Starts a long-running command, and assigns the fields of its first JSON line to the result. */
  async startServer(args, options) {
    const command = this.start([...args, '--json'], options)
    const [line] = await command.waitForOutput('stdout', /.*\n/)
    return Object.assign(command, JSON.parse(line))
  }

  async startNode(dataDir, ...args) {
    return this.startServer(['node', '--data-dir', dataDir, '--rpc-port', '0', ...args])
  }
}

class Command extends EventEmitter {
  stdout = ''
  stderr = ''
  #child

  constructor(child) {
    super()
    this.#child = child
    for (const stream of ['stdout', 'stderr']) {
      child[stream].setEncoding('utf8').on('data', text => {
        this[stream] += text
        this.emit('output')
      })
    }
    this.ended = once(child, 'close').then(([code, signal]) => ({
      code,
      signal,
      stdout: this.stdout,
      stderr: this.stderr
    }))
  }

  get pid() {
    return this.#child.pid
  }

  /** Resolves with the first match of `pattern` in past or future output. Rejects if the process exits without one. */
  async waitForOutput(stream, pattern) {
    for (let hasEnded = false; ; hasEnded = await Promise.race([once(this, 'output').then(() => false), this.ended])) {
      const match = pattern.exec(this[stream])
      if (match !== null) return match
      if (hasEnded) throw new Error(`the process exited without printing ${pattern}: ${this.stderr}`)
    }
  }

  sendSignal(signal) {
    this.#child.kill(signal)
  }

  async stop(signal = 'SIGTERM') {
    this.#child.kill(signal)
    return this.ended
  }
}

/** Polls until `getResult` returns a truthy value, as another process has no event to wait on. */
export async function waitUntil(getResult, intervalMs = 50) {
  for (;;) {
    const result = await getResult()
    if (result) return result
    await sleep(intervalMs)
  }
}

/** Asserts exit code 1, with one line on standard error and no other output. */
export function assertCommandError(t, { code, stdout, stderr }, pattern) {
  t.regex(stderr, /^error: .*\n$/)
  t.regex(stderr, pattern)
  t.deepEqual({ code, stdout }, { code: 1, stdout: '' })
}

/** While `isFull`, every write of the process beyond a file's first `writableBytes` fails. It needs Linux's `prlimit`. */
export function setDiskFull({ pid }, isFull, writableBytes = 0) {
  execFileSync('prlimit', ['--pid', String(pid), `--fsize=${isFull ? writableBytes : 'unlimited'}:`])
}
