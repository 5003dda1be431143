// The shapes of the API's answers. Only the type checker reads this file.

/**
 * @typedef {"running" | "woken" | "preempted" | "throttled" | "sleeping" | "blocked" | "iowait" | "other"} State
 * @typedef {Record<State, number>} ByState
 * @typedef {{count: number, total: number, p50: number | null, p99: number | null, longest: number | null, buckets?: number[]}} Intervals
 * @typedef {Record<string, string>} Labels
 * @typedef {{name: string, place: string, labels: Labels}} Named
 * @typedef {{cause: string, group: Named | null, seconds: number, share: number}} Culprit
 * @typedef {{kind: string, text: string, remedy: string | null, rank: number | null}} Finding
 * @typedef {{cgroup: string, limit_cpus: number, period_seconds: number, enough_cpus: number | null, at_least: boolean}} Quota
 * @typedef {Named & {id: number, seconds: number, ended: string | null, finding: Finding}} Troubled
 * @typedef {{total: number, count: number, longest: number, lower_bound: boolean, when: string | null}} Ledger
 * @typedef {{start: string, seconds: number, time: ByState, runqueue: Intervals}} Step
 * @typedef {{function: string | null, offset: number, module: string | null}} Frame
 * @typedef {{from: string, to: string}} Bounds
 * @typedef {Bounds & {seconds: number, gaps: Bounds[], warning?: string}} Covered `seconds` leaves the gaps out.
 * @typedef {Named & {state: State, kind: string, text: string}} Change
 * @typedef {Named & Finding & Bounds & {episode: boolean}} Episode
 * @typedef {{start: string, seconds: number, busy: number | null, queue: number}} CpuStep
 * @typedef {{cpu: number, busy: number | null, queue: number, holders: (Named & {share: number})[], steps: CpuStep[]}} Cpu
 */

/**
 * @typedef {object} Numbers
 * @property {ByState} time
 * @property {Record<string, number>} running_lost
 * @property {Partial<Record<State, Record<string, number>>>} reasons
 * @property {ByState} threads
 * @property {Intervals} runqueue
 * @property {number | null} longest_wait_seconds
 * @property {Culprit[]} culprits
 * @property {{device: string, seconds: number}[]} disks
 * @property {Culprit[]} disk_culprits
 * @property {Quota | null} quota
 * @property {{allowed_cpus: string, weight: {setting: string, value: number | null} | null, idle_cpu_share: number | null}} cpu
 * @property {Record<State, Intervals | null>} [histograms]
 * @typedef {Troubled & Numbers} Group
 */

/**
 * @typedef {object} Task
 * @property {number} tid
 * @property {string} name
 * @property {State} state
 * @property {string | null} reason
 * @property {number} open
 * @property {boolean} lower_bound
 * @property {Record<State, Ledger>} states
 */

/**
 * @typedef {object} Link
 * @property {number} tid
 * @property {string} name
 * @property {State} state
 * @property {string | null} reason
 * @property {string} start
 * @property {string} end
 * @property {number} duration_seconds
 * @property {Labels} [labels]
 * @property {{time: string, kind: string} | null} [wakeup]
 */

/**
 * @typedef {object} Wait
 * @property {string} id It stays the same while an open wait grows.
 * @property {string} start
 * @property {string} time Its end.
 * @property {number} tid
 * @property {string} name
 * @property {Labels} labels
 * @property {State} state
 * @property {string} [reason]
 * @property {number} duration_seconds
 * @property {boolean} open
 * @property {boolean} lower_bound
 * @property {Frame[]} [kernel_stack]
 * @property {{name?: string, tid?: number, context: string, handler?: string, kernel_stack?: Frame[]}} [waker]
 * @property {{cause: string, seconds: number, process?: string, pod?: string, cgroup?: string}[]} [culprits]
 * @property {Link[]} [chain]
 * @property {Link | null} [root]
 * @property {string} [chain_text]
 * @property {boolean} [may_be_idle]
 * @property {number | string} [recording]
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} hostname
 * @property {number | null} cpus
 * @property {string} started
 * @property {string} now
 * @property {{seconds: number, from: string} | null} history
 * @property {number[]} bucket_bounds
 */

/**
 * @template Item
 * @typedef {{at: string, total: number, offset: number, items: Item[]}} Page
 */

/**
 * @typedef {Page<Troubled> & Covered & {kinds: Record<string, number>}} Findings
 * @typedef {Page<Wait> & Covered & {dropped: number, thresholds: Partial<Record<State, number | null>>}} Waits
 * @typedef {Page<Change> & {text: string, baseline: Covered}} Changes
 * @typedef {Page<Cpu> & Covered & {headroom: {text: string} | null}} Cpus
 *
 * @typedef {object} Routes
 * @property {Status} status
 * @property {Findings} findings
 * @property {Page<Group> & Covered} groups
 * @property {Page<Task>} tasks
 * @property {Waits} waits
 * @property {Page<Step> & Covered} history
 * @property {Changes} changes
 * @property {Cpus} cpus
 * @property {{findings: Episode[]}} why
 */

export {};
