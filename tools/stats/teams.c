#include "tools/stats/teams.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "tools/stats/survey.h"

#define LATE_AFTER LIVE_SECOND

const struct live_call *weir_member_call(const struct member *member, uint64_t number)
{
    const struct live_flight *flight = member->flight;
    uint64_t back = flight->collectives - number;
    return number <= flight->collectives && back < flight->call_count ? &flight->calls[back] : NULL;
}

const char *weir_call_name(const struct live_call *call)
{
    const char *name =
        call->operation <= UINT8_MAX ? weir_operation_name((weir_operation)call->operation) : NULL;
    return name ? name : "collective";
}

static bool is_late_for(const struct survey *survey, const struct member *member, uint64_t called_at)
{
    const struct job *job = member->job;
    return excess(job->state == JOB_RUNNING ? job->view.published_at : survey->now, called_at) >= LATE_AFTER;
}

static struct collective collective_of(const struct team *team, uint64_t number)
{
    struct collective found = {number, .at = UINT64_MAX};
    for (const struct member *member = team->members; member < team->members + team->member_count; member++) {
        const struct live_flight *flight = member->flight;
        const struct live_call *call = weir_member_call(member, number);
        const struct live_call *nearest =
            call ? call : weir_member_call(member, flight->collectives - flight->call_count + 1);
        if (nearest && flight->collectives >= number)
            found.at = min_u64(found.at, nearest->at);
        found.call = found.call ? found.call : call;
    }
    return found;
}

static void find_awaited(const struct survey *survey, struct team *team)
{
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < team->member_count; i++) {
        least = min_u64(least, team->members[i].flight->collectives);
        most = max_u64(most, team->members[i].flight->collectives);
    }
    team->latest = collective_of(team, most);
    if (least == most)
        return;
    struct collective next = collective_of(team, least + 1);
    for (struct member *member = team->members; member < team->members + team->member_count; member++) {
        member->late = member->flight->collectives == least && is_late_for(survey, member, next.at);
        if (member->late)
            team->awaited = next;
    }
}

static void find_dispute(struct team *team)
{
    const struct member *first = team->members;
    for (const struct member *other = first + 1; other < first + team->member_count; other++) {
        uint64_t number = min_u64(first->flight->collectives, other->flight->collectives);
        for (const struct live_call *a, *b;
             (a = weir_member_call(first, number)) && (b = weir_member_call(other, number)); number--) {
            if ((a->operation == b->operation && a->bytes == b->bytes) ||
                (team->disputed && team->disputed <= number))
                continue;
            team->disputed = number;
            team->disputants[0] = first;
            team->disputants[1] = other;
        }
    }
}

/* Gives false if the page does not say. */
static bool count_transfers(const struct live_flight *flight, uint64_t peer, enum live_direction direction,
                            uint64_t *count)
{
    *count = 0;
    for (size_t i = 0; i < flight->peer_count && !*count; i++)
        *count = flight->peers[i].rank == peer ? flight->peers[i].lanes[direction].count : 0;
    return *count || !flight->peers_cut;
}

static weir_status match_peer(const struct survey *survey, struct team *team, const struct member *ahead,
                              const struct live_peer *peer)
{
    const struct member *other = team->members, *end = other + team->member_count;
    while (other < end && other->flight->rank != peer->rank)
        other++;
    for (enum live_direction direction = 0; other < end && direction < LIVE_DIRECTIONS; direction++) {
        const struct live_lane *lane = &peer->lanes[direction];
        uint64_t matched;
        if (!count_transfers(other->flight, ahead->flight->rank, direction == LIVE_IN ? LIVE_OUT : LIVE_IN,
                             &matched) ||
            matched >= lane->count || !is_late_for(survey, other, lane->at))
            continue;
        struct unmatched unmatched = {ahead, other, direction, lane->count - matched, lane};
        WEIR_TRY(LIVE_APPEND(team->unmatched, team->unmatched_count, unmatched));
    }
    return WEIR_OK;
}

static int by_rank(const void *first, const void *second)
{
    const struct member *a = first, *b = second;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* Threads, and workers that inherit a launcher's variable, share its rank. */
static void number_members(struct team *team)
{
    struct member *members = team->members;
    qsort(members, team->member_count, sizeof *members, by_rank);
    team->launchers_ranks = members[team->member_count - 1].rank != LIVE_UNKNOWN;
    for (size_t i = 1; i < team->member_count; i++)
        team->launchers_ranks &= members[i].rank != members[i - 1].rank;
    for (size_t i = 0; i < team->member_count && !team->launchers_ranks; i++)
        members[i].rank = members[i].flight->rank;
    qsort(members, team->member_count, sizeof *members, by_rank);
}

static weir_status judge(const struct survey *survey, struct team *team)
{
    number_members(team);
    find_awaited(survey, team);
    find_dispute(team);
    for (const struct member *member = team->members; member < team->members + team->member_count; member++) {
        team->captured |= member->flight->captured != 0;
        for (size_t i = 0; i < member->flight->peer_count; i++)
            WEIR_TRY(match_peer(survey, team, member, &member->flight->peers[i]));
    }
    return WEIR_OK;
}

static struct team *team_of(const struct survey *survey, const struct live_flight *flight)
{
    for (size_t i = 0; i < survey->team_count; i++)
        if (survey->teams[i].id == flight->id && survey->teams[i].size == flight->ranks)
            return &survey->teams[i];
    return NULL;
}

static weir_status found_teams(struct survey *survey, const struct job *job)
{
    for (size_t i = 0; i < job->view.flight_count; i++) {
        const struct live_flight *flight = &job->view.flights[i];
        struct team team = {flight->id, flight->ranks, .name = flight->name};
        if (flight->ranks > 1 && !team_of(survey, flight))
            WEIR_TRY(LIVE_APPEND(survey->teams, survey->team_count, team));
    }
    return WEIR_OK;
}

static weir_status join_teams(struct survey *survey, const struct job *job)
{
    for (size_t i = 0; i < job->view.flight_count; i++) {
        struct member member = {job, &job->view.flights[i], .rank = job->view.rank};
        struct team *team = team_of(survey, member.flight);
        if (team)
            WEIR_TRY(LIVE_APPEND(team->members, team->member_count, member));
    }
    return WEIR_OK;
}

weir_status weir_teams_gather(struct survey *survey, uint64_t pid)
{
    for (size_t i = 0; i < survey->flier_count; i++)
        if (!pid || survey->fliers[i].pid == pid)
            WEIR_TRY(found_teams(survey, &survey->fliers[i]));
    for (size_t i = 0; i < survey->flier_count; i++)
        WEIR_TRY(join_teams(survey, &survey->fliers[i]));
    for (size_t i = 0; i < survey->team_count; i++)
        WEIR_TRY(judge(survey, &survey->teams[i]));
    return WEIR_OK;
}

void weir_teams_destroy(struct survey *survey)
{
    for (size_t i = 0; i < survey->team_count; i++) {
        free(survey->teams[i].members);
        free(survey->teams[i].unmatched);
    }
    free(survey->teams);
    survey->teams = NULL;
    survey->team_count = 0;
}

static bool waits_in(const struct team *team, const struct job *job)
{
    for (size_t i = 0; i < team->member_count && team->awaited.number; i++)
        if (team->members[i].job == job && team->members[i].flight->collectives >= team->awaited.number)
            return true;
    for (size_t i = 0; i < team->unmatched_count; i++)
        if (team->unmatched[i].ahead->job == job)
            return true;
    return false;
}

const struct team *weir_member_waits_in(const struct survey *survey, const struct member *member)
{
    for (size_t i = 0; i < survey->team_count; i++)
        if (waits_in(&survey->teams[i], member->job))
            return &survey->teams[i];
    return NULL;
}
