import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import { ChainmeshError, hasCode } from '@chainmesh/core/internal/errors'
import { parseStrictJson } from '@chainmesh/core/internal/json'
import { COOKIE_FILE } from './defaults.js'

const LAYOUT_VERSION = 1

const MANIFEST_FILE = 'chainmesh.json'
const LOCK_DIRECTORY = 'lock'
const IDENTITY_FILE = 'identity.json'
const AUTHORITY_FILE = 'authority.json'
const GENESIS_FILE = 'genesis.json'
const PEERS_FILE = 'peers.json'
const CHAIN_DIRECTORY = 'chain'
const PINNED_SNAPSHOT_FILE = join(CHAIN_DIRECTORY, 'pinned-snapshot.json')
const ACCOUNTS_DIRECTORY = 'accounts'
const MANIFEST_TEMP_PREFIX = `${MANIFEST_FILE}.`
/** A marker file that tells the process which holds the lock not to delete the identity on rollback. */
const KEEP_IDENTITY_MARKER = join(LOCK_DIRECTORY, 'keep-identity')

/**
 * A directory with only these entries counts as new: a genesis that the user copied there, and file system metadata.
 */
const IGNORED_ENTRIES = [GENESIS_FILE, 'lost+found', '.DS_Store']

export type Role = 'node' | 'bootstrap'

const ROLE_DESCRIPTIONS: Record<Role, string> = { node: 'a ledger node', bootstrap: 'a bootstrap node' }

/** The layout of a node's files. The constructor validates the manifest's version and role, and writes nothing. */
export class DataDirectory {
  readonly path: string
  readonly #role: Role
  readonly #initialEntries: string[]
  #firstCreatedDirectory: string | undefined

  constructor(path: string, role: Role) {
    this.path = resolve(path)
    this.#role = role
    this.#initialEntries = this.#listEntries()
    if (this.#initialEntries.includes(MANIFEST_FILE)) {
      this.#checkManifest()
      return
    }
    const unknownEntry = this.#initialEntries.find(
      entry => !IGNORED_ENTRIES.includes(entry) && !entry.startsWith(MANIFEST_TEMP_PREFIX)
    )
    if (unknownEntry !== undefined)
      throw this.#createForeignError(
        `is not a Chainmesh data directory, and holds other files, such as "${unknownEntry}"`
      )
  }

  get identityFile(): string {
    return join(this.path, IDENTITY_FILE)
  }
  get authorityFile(): string {
    return join(this.path, AUTHORITY_FILE)
  }
  get genesisFile(): string {
    return join(this.path, GENESIS_FILE)
  }
  get peersFile(): string {
    return join(this.path, PEERS_FILE)
  }
  get cookieFile(): string {
    return join(this.path, COOKIE_FILE)
  }
  get chainDirectory(): string {
    return join(this.path, CHAIN_DIRECTORY)
  }
  get pinnedSnapshotFile(): string {
    return join(this.path, PINNED_SNAPSHOT_FILE)
  }
  get accountsDirectory(): string {
    return join(this.path, ACCOUNTS_DIRECTORY)
  }

  /** Creates the directory with mode 0o700, and its manifest, unless they exist. */
  async create(): Promise<void> {
    const manifestPath = join(this.path, MANIFEST_FILE)
    if (existsSync(manifestPath)) return this.#checkManifest()
    this.#firstCreatedDirectory = mkdirSync(this.path, { recursive: true, mode: 0o700 })
    try {
      // An empty or partial manifest would fail a concurrent command, and every command after a crash.
      const manifest = `${JSON.stringify({ version: LAYOUT_VERSION, role: this.#role })}\n`
      await writeFileAtomically(manifestPath, manifest, { mode: 0o644 })
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error
      this.#checkManifest()
    }
  }

  /** Protects the identity file from the rollback of a node that is starting, because its peer id is being printed. */
  keepIdentity(): void {
    try {
      writeFileSync(join(this.path, KEEP_IDENTITY_MARKER), '')
    } catch {
      // Without a writable lock directory, no node of this user is running here.
    }
  }

  /**
   * Runs `task` under an exclusive operating system lock, which is released when the process exits for any reason. If
   * `task` ends without calling `commit`, the files that it added are deleted.
   */
  async withLock<Result>(task: (commit: () => void) => Promise<Result>): Promise<Result> {
    const { tryLock } = await import('@chainmesh/store/internal/lock')
    await this.create()
    const unlock = await tryLock(join(this.path, LOCK_DIRECTORY))
    if (unlock === undefined) throw new ChainmeshError('DIRECTORY_LOCKED', `${this.path} is in use by another process`)
    try {
      const existingEntries = this.#listEntries()
      let isCommitted = false
      try {
        return await task(() => {
          isCommitted = true
        })
      } finally {
        if (!isCommitted) this.#rollBack(existingEntries)
      }
    } finally {
      await unlock()
    }
  }

  /** Never deletes keys, which may hold funds. `account new` takes no lock, and may have added one concurrently. */
  #rollBack(existingEntries: string[]): void {
    const removeEntry = (entry: string): void => rmSync(join(this.path, entry), { recursive: true, force: true })
    const identityEntries = existsSync(join(this.path, KEEP_IDENTITY_MARKER)) ? [] : [IDENTITY_FILE]
    for (const entry of [...identityEntries, GENESIS_FILE, PEERS_FILE, CHAIN_DIRECTORY])
      if (!existingEntries.includes(entry)) removeEntry(entry)

    const addedEntries = this.#listEntries().filter(entry => !this.#initialEntries.includes(entry))
    if (
      !addedEntries.includes(MANIFEST_FILE) ||
      addedEntries.some(entry => entry !== MANIFEST_FILE && entry !== LOCK_DIRECTORY)
    )
      return
    addedEntries.forEach(removeEntry)
    if (this.#firstCreatedDirectory === undefined) return
    // Also delete the parent directories that `create` made, unless another node now uses one.
    for (
      let path = this.path;
      path !== dirname(this.#firstCreatedDirectory) && readdirSync(path).length === 0;
      path = dirname(path)
    )
      rmdirSync(path)
  }

  #listEntries(): string[] {
    try {
      return readdirSync(this.path)
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException
      if (code === 'ENOENT') return []
      throw code === 'ENOTDIR' ? this.#createForeignError('is not a directory') : error
    }
  }

  #checkManifest(): void {
    const text = new TextDecoder().decode(readFileSync(join(this.path, MANIFEST_FILE)))
    let manifest: { version?: unknown; role?: Role } = {}
    try {
      manifest = parseStrictJson(text) ?? {}
    } catch (error) {
      if (hasCode(error, 'DUPLICATE_KEY'))
        throw this.#createForeignError(`has a ${MANIFEST_FILE} with a ${error.message}`)
    }
    const { version, role } = manifest
    if (typeof version === 'number' && version > LAYOUT_VERSION) {
      throw this.#createForeignError(`has layout version ${version}, and this program reads version ${LAYOUT_VERSION}`)
    }
    if (version !== LAYOUT_VERSION || role === undefined || !Object.hasOwn(ROLE_DESCRIPTIONS, role)) {
      throw this.#createForeignError(`has a ${MANIFEST_FILE} that is damaged, or was written by another program`)
    }
    if (role !== this.#role)
      throw this.#createForeignError(`belongs to ${ROLE_DESCRIPTIONS[role]}, not to ${ROLE_DESCRIPTIONS[this.#role]}`)
  }

  #createForeignError(reason: string): ChainmeshError {
    return new ChainmeshError('FOREIGN_DIRECTORY', `${this.path} ${reason}`)
  }
}
